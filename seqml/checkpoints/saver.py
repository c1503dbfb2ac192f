"""When a running trial is saved, and how it goes on from there."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from seqml.checkpoints.packer import Packer
from seqml.checkpoints.sharing import Sharing
from seqml.errors import Unsavable
from seqml.protocols.domains import DomainsRun
from seqml.protocols.run import Run
from seqml.runtime.result import Checkpoint
from seqml.runtime.stages import Offer, SavedStage


@dataclass(frozen=True)
class Checkpoints:
    """A trial goes on from `last`, and calls `save` every `seconds` and at the end of each domain."""

    seconds: float
    save: Callable[[Checkpoint], None]
    warn: Callable[[str], None]
    """Told, once, why the trial's state cannot be saved. The trial goes on."""
    last: Checkpoint | None = None
    urgent: Callable[[], bool] = lambda: False
    """Asked after each step: whether to save now."""
    offer: Offer = field(default_factory=Offer)
    share: Callable[[SavedStage], None] = lambda _: None
    """Given each stage that the offer wants, and then the accuracies at its end."""


class Saver:
    """Takes a run that has just been started, and brings it to the last checkpoint, if there is one."""

    def __init__(
        self,
        run: Run,
        packer: Packer,
        sharing: Sharing,
        checkpoints: Checkpoints,
        began: float,
        origin: dict[str, Any],
    ) -> None:
        self._run, self._packer, self._sharing, self._checkpoints = run, packer, sharing, checkpoints
        self._began, self._origin = began, origin
        if checkpoints.last:
            run.load(state := packer.unpack(checkpoints.last.state))
            sharing.load(state.get("sharing"))
        self._saved_at, self._saved_stage = time.perf_counter(), self._stage()
        self._warned = False

    def save_if_due(self) -> None:
        run, now = self._run, time.perf_counter()
        due = now - self._saved_at >= self._checkpoints.seconds or self._stage() != self._saved_stage
        if not (due or self._checkpoints.urgent()) or run.finished:
            return
        try:
            whole = run.state() | {"sharing": self._sharing.state()}
            state = self._packer.pack(whole, generators=run.config.draws_globally)
        except Unsavable as error:
            if not self._warned:
                self._warned = True
                self._checkpoints.warn(str(error))
        else:
            self._checkpoints.save(Checkpoint(state, run.fraction, now - self._began, self._origin))
        self._saved_at, self._saved_stage = time.perf_counter(), self._stage()

    def _stage(self) -> int:
        return self._run.stages_done if isinstance(self._run, DomainsRun) else 0
