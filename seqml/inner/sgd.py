"""SGD on each task in turn, on all weights or on a linear head, with EWC or replay."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from seqml.config import fields
from seqml.config.fields import MOST_SIZE, NonNegative, Size
from seqml.deferred import torch
from seqml.errors import InputError
from seqml.inner.base import InnerLearner, padded
from seqml.networks.layout import Layout, linear_layer

if TYPE_CHECKING:
    from torch import Tensor

    State = dict[str, Any]
    Batch = tuple[Tensor, Tensor]


class SGD(InnerLearner):
    """The state's `weights` are the head's kernel and bias, and the backbone's vector if that adapts."""

    class Options(fields.Options):
        inner_steps: Size = 5
        inner_lr: NonNegative = 0.01
        adapt: Literal["all", "head"] = "all"
        rates: Literal["fixed", "learned"] = "fixed"
        batch: Size | None = None
        ewc: NonNegative = 0.0
        replay: Annotated[int, Field(ge=0, le=MOST_SIZE)] = 0

        def check(self, config: Any) -> None:
            if config.labels == "shared" and config.eval_ways != config.ways:
                raise InputError(f"eval_ways: the last layer has {config.ways} ways, so it must equal `ways`")

    def setup(self) -> None:
        embedder = self._context.embedder
        self.adapts_backbone = self.options.adapt == "all" and not embedder.backbone.frozen
        if self.adapts_backbone and embedder.transductive and self.options.batch == 1:
            raise InputError(
                "inner.batch: one image is no batch for batch norm. To learn image by image, set "
                "`inner.adapt: head`, or `labels: growing`, which normalises by running statistics."
            )
        self.linear: dict[str, Tensor] = {}
        if not self.growing:
            initial = Layout(linear_layer(self.size, self.ways)).keras_defaults(self.rng)
            for name in ("kernel", "bias"):
                self.linear[name] = torch.nn.Parameter(self.zeros().new_tensor(initial[f"linear.{name}"]))
        self.rates: list[Tensor] = []
        if self.options.rates == "learned":
            # Under growing labels, the rows of all classes have the same rates.
            weights = [padded(w, 1).detach() for w in self.initial_weights()]
            self.rates = [torch.nn.Parameter(torch.full_like(w, self.options.inner_lr)) for w in weights]

    def initial_weights(self) -> list[Tensor]:
        head = [self.zeros(0, self.size), self.zeros(0)] if self.growing else [*self.linear.values()]
        return [*head, self.backbone_weights] if self.adapts_backbone else head

    def start(self) -> State:
        return {"weights": self.initial_weights(), "fisher": [], "memory": [], "seen": 0}

    def learn(self, state: State, inputs: Tensor, labels: Tensor) -> State:
        weights = anchor = self._with_rows(state["weights"], labels)
        fisher = self._with_rows(state["fisher"], labels)
        replayed = []
        if state["memory"]:
            kept_inputs, kept_labels = zip(*state["memory"], strict=True)
            replayed = [(torch.stack(kept_inputs), torch.stack(kept_labels))]
        for _ in range(self.options.inner_steps):
            for batch in self._batches(inputs, labels):
                gradients = self._gradients(weights, [batch, *replayed])
                for n, importance in enumerate(fisher):
                    pull = self.options.ewc * importance * (weights[n] - anchor[n])
                    gradients[n] = gradients[n] + (pull if self.second_order else pull.detach())
                weights = self._step(weights, gradients)
        if self.options.ewc:
            squares = [g.square() for g in self._gradients(weights, [(inputs, labels)])]
            fisher = [a + b for a, b in zip(fisher, squares, strict=True)] if fisher else squares
        memory = self._reservoir(state["memory"], state["seen"], inputs, labels)
        return {"weights": weights, "fisher": fisher, "memory": memory, "seen": state["seen"] + len(labels)}

    def predict(self, state: State, inputs: Tensor) -> Tensor:
        kernel, bias, *backbone = state["weights"]
        # A batch of one rounds as SeqFOMAML's sequences in lockstep do, which a linear layer would not.
        return torch.baddbmm(bias[None, None], self.embed(inputs, *backbone)[None], kernel[None].mT)[0]

    def _with_rows(self, weights: list[Tensor], labels: Tensor) -> list[Tensor]:
        """Give the head a row of zeros for each new label."""
        return [*(padded(part, int(labels.max()) + 1) for part in weights[:2]), *weights[2:]]

    def _batches(self, inputs: Tensor, labels: Tensor) -> list[Batch]:
        if not self.options.batch:
            return [(inputs, labels)]
        order = torch.from_numpy(self.rng.permutation(len(labels))).to(labels)
        parts = order.tensor_split(math.ceil(len(labels) / self.options.batch))
        return [(inputs[part], labels[part]) for part in parts]

    def _gradients(self, weights: list[Tensor], batches: list[Batch]) -> list[Tensor]:
        """Return those of the sum of the batches' mean losses."""
        with torch.enable_grad():
            weights = [w if self.second_order and w.requires_grad else _leaf(w) for w in weights]
            losses = [self._loss(weights, inputs, labels) for inputs, labels in batches]
            return list(torch.autograd.grad(losses, weights, create_graph=self.second_order))

    def _loss(self, weights: list[Tensor], inputs: Tensor, labels: Tensor) -> Tensor:
        logits = self.predict({"weights": weights}, inputs)
        if self.growing:  # A logit of 0 stands for the classes to come, or the first would have no rival.
            logits = torch.nn.functional.pad(logits, (0, 1))
        return torch.nn.functional.cross_entropy(logits, labels)

    def _step(self, weights: list[Tensor], gradients: list[Tensor]) -> list[Tensor]:
        scale = self._context.rate_scale
        if self.rates:
            parts = zip(weights, gradients, self.rates, strict=True)
            return [w.addcmul(rate, g, value=-scale) for w, g, rate in parts]
        step = scale * self.options.inner_lr
        return [w.sub(g, alpha=step) for w, g in zip(weights, gradients, strict=True)]

    def _reservoir(self, memory: list[Batch], seen: int, inputs: Tensor, labels: Tensor) -> list[Batch]:
        """Return a memory in which each input so far is equally likely to be."""
        memory, room = list(memory), self.options.replay
        if not room:
            return memory
        for number in range(len(labels)):
            place = len(memory) if len(memory) < room else self.rng.integers(seen + number + 1)
            if place < room:
                memory[place : place + 1] = [(inputs[number].clone(), labels[number].clone())]
        return memory


def _leaf(weights: Tensor) -> Tensor:
    return weights.detach().requires_grad_()
