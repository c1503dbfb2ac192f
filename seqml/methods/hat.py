"""Hard attention to the task: each domain learns gates on the trunk's filters, and keeps those it opened."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from seqml.config.fields import MOST_COUNT, NonNegative
from seqml.deferred import torch
from seqml.errors import InputError
from seqml.methods.base import Method, MethodOptions

if TYPE_CHECKING:
    from torch import Tensor

    from seqml.config.few_shot import LearningConfig

EMBEDDING_LIMIT = 6
COSH_LIMIT = 50


class HAT(Method):
    shares_beginnings = True

    class Options(MethodOptions):
        s_max: Annotated[float, Field(ge=1)] = 400.0
        sparsity: NonNegative = 0.75
        period: Annotated[int, Field(ge=2, le=MOST_COUNT)] = 200
        binarize: bool = False

        def check(self, config: LearningConfig) -> None:
            if config.backbone != "conv":
                raise InputError(
                    f"method: {config.method} needs gates on the filters, and the backbone {config.backbone} "
                    "has none. Only conv has them."
                )

    def setup(self) -> None:
        self.stored_gates: list[Tensor] = []

    def begin_domain(self) -> None:
        shape = (self.config.depth, self.config.filters)
        self.e = self.draw(lambda rng: rng.standard_normal(shape)).requires_grad_()
        self.used = torch.stack([torch.zeros_like(self.e), *self.stored_gates]).amax(0)
        self.mask = self.plasticity(self.used)

    def step(self) -> Tensor:
        s = self.draw(lambda _: self.annealed())
        gates = (s * self.e).sigmoid()
        loss = self.learner.loss(self.sample(), gates=gates) + self.options.sparsity * self.newly_used(gates)
        g, head_gradient, e_gradient = self.gradients(loss, self.trunk, self.head, self.e)
        # Adam would scale a masked gradient back up, so its step is masked too.
        self.descend("trunk", self.trunk, g * self.mask, self.config.lr * self.mask)
        self.descend("head", self.head, head_gradient)
        self.descend("e", self.e, e_gradient * self.compensation(s))
        self.e.detach().clamp_(-EMBEDDING_LIMIT, EMBEDDING_LIMIT)
        return loss

    def end_domain(self) -> None:
        gates = (self.options.s_max * self.e.detach()).sigmoid()
        self.stored_gates.append((gates > 0.5).to(gates.dtype) if self.options.binarize else gates)

    def scoring(self, domain: int) -> tuple[int, Tensor | None]:
        return domain, self.stored_gates[domain]

    def annealed(self) -> float:
        """s climbs from 1 / s_max to s_max within each period."""
        s_max, period = self.options.s_max, self.options.period
        return 1 / s_max + (s_max - 1 / s_max) * (self.steps_done % period) / (period - 1)

    def newly_used(self, gates: Tensor) -> Tensor:
        """The share of the still free filters that `gates` open; 0 if none is free."""
        free = 1 - self.used
        return (gates * free).sum() / free.sum().where(free.any(), 1)

    def compensation(self, s: Tensor) -> Tensor:
        """Undoes what the annealing does to the size of e's gradient."""
        e = self.e.detach()
        return self.options.s_max / s * ((s * e).clamp(-COSH_LIMIT, COSH_LIMIT).cosh() + 1) / (e.cosh() + 1)

    def plasticity(self, used: Tensor) -> Tensor:
        """For each trunk weight, 1 - min(use of its filter, use of its input). Batch norm stays free."""
        mask = torch.ones_like(self.trunk)
        parts = self.network.trunk_layout.split(mask)
        for layer, outputs in enumerate(used):
            pairs = outputs[:, None].minimum(used[layer - 1]) if layer else outputs[:, None]
            parts[f"{layer}.kernel"].copy_(1 - pairs[:, :, None, None])
            parts[f"{layer}.bias"].copy_(1 - outputs)
        return mask

    def report(self) -> dict[str, Tensor]:
        return {"open_share": (self.e > 0).sum(1) / self.config.filters}
