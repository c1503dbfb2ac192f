"""A control: each domain has a network of its own, so nothing is forgotten and nothing carried over."""

from __future__ import annotations

from copy import deepcopy
from typing import TYPE_CHECKING

from seqml.learners.snapshot import Snapshot
from seqml.methods.base import Method

if TYPE_CHECKING:
    from torch import Tensor


class Independent(Method):
    shares_beginnings = True

    def setup(self) -> None:
        self.start = [theta.clone() for theta in self.shared()]
        self.attributes = deepcopy(self.network.backbone.attributes())
        self.finished: list[Snapshot] = []

    def begin_domain(self) -> None:
        if self.domain > 0:
            self.finished.append(Snapshot(self.learner, self.domain, self.network.tensors(self.domain - 1)))
            for theta, start in zip(self.shared(), self.start, strict=True):
                theta.copy_(start)
            self.network.backbone.load_attributes(deepcopy(self.attributes))

    def scored_by(self, domain: int) -> Snapshot | None:
        return self.finished[domain] if domain < self.domain else None

    def shared(self) -> list[Tensor]:
        """Return the weights and statistics that one domain would otherwise hand on to the next."""
        network, statistics = self.network, self.network.backbone.buffers().values()
        if network.shared_head:
            return [self.trunk.detach(), self.head.detach(), *statistics, network.head_stats]
        return [self.trunk.detach(), *statistics]
