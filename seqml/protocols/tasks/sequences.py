"""A sequence of tasks under any inner learner: its meta-objective, and its scores."""

from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from seqml.data.episodes import labels
from seqml.networks.contents import contents
from seqml.protocols.sampling import correct
from seqml.protocols.tasks.network import Network

QUERIES_AT_ONCE = 1024
UNSCORED = -1


class TaskSequence:
    """Learns its tasks in turn. `support` and `query` have each task's inputs, class by class."""

    def __init__(self, network: Network, support: list[Tensor], query: list[Tensor], ways: int) -> None:
        self.network, self.support, self.query, self.ways = network, support, query, ways
        self.state, self.learned = network.inner.start(), 0

    def objective(self, both: bool) -> Tensor:
        """Return 1/L sum_i loss(state_L; Q_i), and with `both` add 1/L sum_i loss(state_i; Q_i)."""
        length, losses = len(self.query), list[Tensor]()
        for task in range(length):
            self.learn_next()
            if both:
                losses += self._losses(first=task)
        return torch.stack([*losses, *self._losses(first=0)]).sum() / length

    def reptile(self) -> Tensor:
        """Return the last support set's loss, as a tensor whose gradient is phi - phi_L."""
        start = self.state["weights"]
        with torch.no_grad():
            for _ in self.support:
                self.learn_next()
            last = self.support[-1]
            loss = F.cross_entropy(self._logits(last), self._labels(len(last), self.learned - 1))
        pairs = zip(start, self.state["weights"], strict=True)
        squares = [(phi - end).square().sum() for phi, end in pairs if phi.requires_grad]
        distance = torch.stack(squares).sum() / 2
        return loss + (distance - distance.detach())  # The loss's value, with the distance's gradient.

    def right_answers(self, score_every: int, alive: Callable[[], None]) -> Tensor:
        """Count the right queries of task i after task t. The count is NaN where logits were not finite."""
        length = len(self.query)
        right = self.query[0].new_full((length, length), UNSCORED, dtype=torch.float32)
        for t in range(length):
            self.learn_next()
            first = 0 if (t + 1) % score_every == 0 or t == length - 1 else t
            right[t, first : t + 1] = torch.cat([correct(*answers) for answers in self._answers(first)])
            alive()
        return right

    def learn_next(self) -> None:
        inputs = self.support[self.learned]
        self.state = self.network.inner.learn(self.state, inputs, self._labels(len(inputs), self.learned))
        self.learned += 1

    def state_size(self) -> int:
        """Count the numbers in the state's tensors and arrays."""
        values = {id(value): value for _, value in contents(SimpleNamespace(state=self.state))}
        return sum(int(np.prod(x.shape)) for x in values.values() if isinstance(x, Tensor | np.ndarray))

    def _losses(self, first: int) -> list[Tensor]:
        """Return the sum of the tasks' mean losses, in parts."""
        return [len(right) * F.cross_entropy(logits.mT, right) for logits, right in self._answers(first)]

    def _answers(self, first: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the logits, (tasks, queries, labels), and the right labels, from a task to the latest."""
        queries, network = len(self.query[0]), self.network
        apart = network.inner.adapts_backbone and network.embedder.transductive
        count = 1 if apart else max(1, QUERIES_AT_ONCE // queries)
        for task in range(first, self.learned, count):
            sets = self.query[task : min(task + count, self.learned)]
            logits = self._logits(torch.cat(sets) if len(sets) > 1 else sets[0])
            tasks = torch.arange(task, task + len(sets), device=logits.device)[:, None]
            yield logits.unflatten(0, (len(sets), queries)), self._labels(queries, tasks)

    def _logits(self, inputs: Tensor) -> Tensor:
        so_far = self.ways * (self.learned if self.network.config.growing else 1)
        return self.network.predict(self.state, inputs, so_far)

    def _labels(self, items: int, task: Any) -> Tensor:
        offset = self.ways if self.network.config.growing else 0
        right: Tensor = labels([items // self.ways] * self.ways, self.query[0].device) + task * offset
        return right


def of_images(network: Network, support: Tensor, query: Tensor, ways: int) -> TaskSequence:
    """Return the sequence of these images, (tasks, images, ...). A backbone that stays embeds each once."""
    embedder, adapts = network.embedder, network.inner.adapts_backbone
    if embedder.training and not embedder.transductive:
        # A task may have one class, so the whole sequence is the batch that statistics are taken from.
        images = torch.cat([support, query], 1)
        with torch.set_grad_enabled(not adapts):
            embedded = embedder.track(images.flatten(0, 1)).unflatten(0, images.shape[:2])
        if not adapts:
            support, query = embedded.split([support.shape[1], query.shape[1]], 1)
            return TaskSequence(network, list(support), list(query), ways)
    prepare = embedder.keep_moments if adapts else embedder.embed
    return TaskSequence(network, [*map(prepare, support)], [*map(prepare, query)], ways)
