"""What a sweep says about a GPU that torch cannot compute on, and when it gives up for that."""

import time

from seqml.devices import ANOTHER_BUILD
from seqml.errors import InputError
from tune.records.jobs import Launch
from tune.records.wording import clipped

LONGEST_REASON = 2_000
GRACE_SECONDS = 60.0
"""For a good node to join. If none has worked, later ones are seldom better, and each may cost money."""

WAYS_OUT = f"Set resources.gpus=0 to use CPUs, {ANOTHER_BUILD}, or hide the card with CUDA_VISIBLE_DEVICES."


class UnusableGpus:
    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._refusal: str | None = None
        self._deadline = 0.0
        self.some_work = False
        """Whether a trial has run on any node."""

    def found(self, card: str, reason: str) -> str:
        """A note for the user. InputError on a local Ray, which has no other node."""
        text = f"torch cannot use {card}: {clipped(reason, LONGEST_REASON)}\n{WAYS_OUT}"
        if not self._launch.address:
            raise InputError(text)
        if not self._refusal:
            self._refusal = f"No node is left for a trial, since {text}"
            self._deadline = time.monotonic() + GRACE_SECONDS * self._launch.wait_for_nodes
        return f"A node gets no more trials, since {' '.join(text.split())}"

    def no_node_fits(self) -> None:
        """InputError if they are the cause, unless there is reason to wait for other nodes."""
        if self._refusal and not self.some_work and time.monotonic() >= self._deadline:
            raise InputError(self._refusal)
