"""Hides the domains' boundaries from the method, to which the whole stream is then one domain."""

from functools import cached_property
from itertools import accumulate
from typing import Any

from seqml.protocols.domains.loop import Domains
from seqml.protocols.domains.settings import END, LEARN


class HiddenBoundaries(Domains):
    """Its stages and `steps_done` follow the true domains, while the method's steps count on."""

    def begin(self) -> None:
        kind, domain = self.stage.name
        if kind == LEARN:
            self._feed(domain)
        elif kind == END and domain == len(self.config.domains) - 1:
            super().begin()

    def steps(self) -> int:
        kind, domain = self.stage.name
        return self._steps_before(domain + 1) - self._steps_before(domain) if kind == LEARN else 0

    def state(self) -> dict[str, Any]:
        return super().state() | {"hidden domain": self._domain}

    def load(self, state: dict[str, Any]) -> None:
        super().load(state)
        self._feed(state["hidden domain"])

    def _feed(self, domain: int) -> None:
        """Let the method's one domain go on with this one's episodes."""
        self._domain, self.context.samplers = domain, [self.samplers["train"][domain]]
        self.steps_done = self.method.steps_done - self._steps_before(domain)

    def _steps_before(self, domain: int) -> int:
        """A method that chooses its own number of steps has them shared out by the domains' lengths."""
        return self.method.steps() * self._boundaries[domain] // self._boundaries[-1]

    @cached_property
    def _boundaries(self) -> list[int]:
        return [0, *accumulate(self.config.lengths)]
