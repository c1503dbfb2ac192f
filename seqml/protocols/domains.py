"""`protocol: domains`: train on one domain after another, and after each, score all domains so far."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from seqml.augment import augmented
from seqml.config import DomainsConfig
from seqml.data.dataset import SPLITS, Dataset
from seqml.data.episodes import Sampler
from seqml.errors import InputError
from seqml.fast.cuda_graph import GraphedStep, can_replay
from seqml.fast.lookup import make_sampler
from seqml.learners.base import Learner
from seqml.methods.base import Context, Method
from seqml.methods.memory import Memory
from seqml.networks.conv import CHANNELS
from seqml.protocols.curves import final_figures, reported
from seqml.protocols.run import TrainingLog, scored
from seqml.protocols.scoring import accuracy
from seqml.rng import Streams


class DomainsRun:
    def __init__(
        self,
        config: DomainsConfig,
        datasets: Mapping[str, Dataset],
        streams: Streams,
        alive: Callable[[], None],
    ) -> None:
        self.config, self.streams, self._alive = config, streams, alive
        self._scored = scored(datasets[name] for name in config.datasets)
        self.learner: Learner = config.definition("learner")(config, streams)
        self.network = self.learner.network
        if config.code:
            _ = self.network.module  # A checkpoint may refer to its parameters.

        def sampler(name: str, part: str) -> Sampler:
            return make_sampler(config, datasets[name], part, CHANNELS, streams, self.network.backbone, alive)

        self.samplers = {part: [sampler(name, part) for name in config.datasets] for part in SPLITS}
        training, augment = self.samplers["train"][: len(config.domains)], partial(augmented, config, streams)
        memory = Memory(training, streams, getattr(config.options, "memory_tasks", 0), augment)
        self.method: Method = config.definition("method")(
            Context(config, self.learner, training, memory, streams, alive, augment)
        )
        self.log = TrainingLog(self.network.trunk)
        self._forward = config.forward and config.ordered
        names = ["matrix", *["forward_matrix"] * self._forward, *["unseen"] * bool(config.unseen)]
        self.matrices: dict[str, list[Any]] = {p + name: [] for name in names for p in self._scored.values()}
        last = len(config.domains) - 1
        self.stages = range(0 if config.ordered else last, last + 1)
        self._replayed, self._first_sum = can_replay(config), self.network.trunk.detach().sum()
        self._begin_stage()

    @property
    def stages_done(self) -> int:
        return len(self.matrices["matrix"])

    @property
    def finished(self) -> bool:
        return self.stages_done == len(self.stages)

    @property
    def fraction(self) -> float:
        within = 0 if self.finished else self.method.steps_done / (self.method.steps() + 1)
        return (self.stages_done + within) / len(self.stages)

    def advance(self) -> None:
        method, count = self.method, len(self.config.domains)
        if self._forward and not self.matrices["forward_matrix"]:
            self._score("forward_matrix", range(count), lambda _: (0, None))
        elif method.steps_done < method.steps():
            loss = self._graphed(method.step) if self._replayed else method.step()
            method.steps_done += 1
            # A module's buffers may hold infinities on purpose.
            watched = self.network.tensors() if self.config.backbone == "conv" else self.network.trained()
            self.log.add(loss, method.steps_done, method.steps(), watched, self._log_point)
        else:
            self._end_stage()

    def accuracy(self, part: str, domain: int, scoring: tuple[int, Tensor | None] | None = None) -> float:
        head, gates = scoring or self.method.scoring(domain)
        return accuracy(self.learner, self.samplers[part][domain], part, head, gates, self._alive)

    def _score(self, name: str, domains: range, scoring: Callable[[int], tuple[int, Tensor | None]]) -> None:
        for part, prefix in self._scored.items():
            row = [self.accuracy(part, domain, scoring(domain)) for domain in domains]
            self.matrices[prefix + name] += row if name == "unseen" else [row]

    def _begin_stage(self) -> None:
        method = self.method
        method.domain, method.steps_done, method.moments = self.stages[self.stages_done], 0, {}
        method.begin_domain()
        self._graphed = GraphedStep(self.streams)

    def _end_stage(self) -> None:
        method, config, count = self.method, self.config, len(self.config.domains)
        wanted = config.schedule != "constant" or config.weight_decay
        if wanted and not method.context.scheduled and not self.network.trunk.sum().equal(self._first_sum):
            raise InputError(
                f"method: {config.method} changes the trunk by itself, so `schedule` and `weight_decay` "
                "have not applied. Use descend(), or apply schedule() and config.weight_decay yourself."
            )
        method.end_domain()
        self._score("matrix", range(method.domain + 1), method.scoring)
        # A domain that was not trained on has no head of its own, and takes the latest.
        if self._forward and not self.finished:
            self._score(
                "forward_matrix", range(method.domain + 1, count), lambda _: method.scoring(method.domain)
            )
        if not self.finished:
            self._begin_stage()
        elif config.unseen:
            self._score("unseen", range(count, len(config.datasets)), lambda _: method.scoring(method.domain))

    def _log_point(self) -> dict[str, Any]:
        return {"domain": self.method.domain, **reported(self.method.report())}

    def scores(self) -> dict[str, Any]:
        return dict(self.matrices)

    def figures(self) -> dict[str, float | None]:
        """By the class's function: a method may have an attribute of that name."""
        return final_figures(type(self.method).metrics(self.method))

    def weights(self) -> dict[str, Tensor]:
        """With `heads`, the head that scores each domain, if for some domain that is not its own."""
        named = self.network.named_tensors()
        if self.network.backbone.frozen and self.config.backbone == "pretrained":
            named = {name: own for name, own in named.items() if not name.startswith("trunk.")}
        heads, gates = zip(*map(self.method.scoring, range(len(self.config.domains))), strict=True)
        if list(heads) != list(range(len(heads))):
            named["heads"] = self.streams.send([int(head) for head in heads])
        named |= {f"gates{domain}": own for domain, own in enumerate(gates) if own is not None}
        own = {name: value for name, value in vars(self.method).items() if name != "moments"}
        return named | dict(_tensors_in(own, "method"))

    def state(self) -> dict[str, Any]:
        return {
            "network": self.network.tensors(),
            "attributes": self.network.backbone.attributes(),
            "gradients": [(weights.requires_grad, weights.grad) for weights in self._leaves()],
            "method": {name: value for name, value in vars(self.method).items() if name != "context"},
            "scheduled": self.method.context.scheduled,
            "matrices": self.matrices,
            "log": vars(self.log),
            "streams": self.streams.state(),
        }

    def live(self) -> dict[str, Any]:
        """What a method may refer to, which a resumed trial makes anew and `load` fills."""
        modules = {f"module {path}": each for path, each in self.network.module.named_modules()}
        parameters = {f"parameter {path}": each for path, each in self.network.module.named_parameters()}
        vectors = {f"weights {number}": each for number, each in enumerate(self.network.trained())}
        return {"the learner": self.learner, **modules, **parameters, **vectors}

    def load(self, state: dict[str, Any]) -> None:
        """Release 0.1.0 saved no attributes, gradients or `scheduled`."""
        for tensor, saved in zip(self.network.tensors(), state["network"], strict=True):
            tensor.copy_(saved)
        self.network.backbone.load_attributes(state.get("attributes", {}))
        for weights, (trained, gradient) in zip(self._leaves(), state.get("gradients", ()), strict=False):
            weights.requires_grad_(trained).grad = gradient
        context = self.method.context
        context.scheduled = state.get("scheduled", False)
        vars(self.method).clear()
        vars(self.method).update({"context": context, **state["method"]})
        self.matrices = state["matrices"]
        vars(self.log).update(state["log"])
        self.streams.load(state["streams"])
        self._graphed = GraphedStep(self.streams)

    def _leaves(self) -> list[Tensor]:
        return [*self.network.trained(), *self.network.backbone.parameters]


def _tensors_in(value: Any, path: str, depth: int = 8) -> Iterator[tuple[str, Tensor]]:
    """The dense real ones, in modules, lists, tuples and dicts."""
    if isinstance(value, Tensor):
        if value.layout == torch.strided and not (value.is_complex() or value.is_quantized or value.is_meta):
            yield path, value
    elif depth and isinstance(value, nn.Module | dict | list | tuple):
        value = value.state_dict() if isinstance(value, nn.Module) else value
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _tensors_in(item, f"{path}.{key}", depth - 1)
