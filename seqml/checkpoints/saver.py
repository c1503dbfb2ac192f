"""When a running trial is saved, and how it goes on from there."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from seqml import global_rng
from seqml.checkpoints import state as checkpoint
from seqml.checkpoints.module_state import ModuleState
from seqml.errors import Unsavable
from seqml.protocols.domains import DomainsRun
from seqml.protocols.run import Run
from seqml.result import Checkpoint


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


class Saver:
    """Takes a run that has just been started, and brings it to the last checkpoint, if there is one."""

    def __init__(
        self, run: Run, device: torch.device, checkpoints: Checkpoints, began: float, origin: dict[str, Any]
    ) -> None:
        self._run, self._device, self._checkpoints = run, device, checkpoints
        self._began, self._origin = began, origin
        self._module_state = None
        self._live: dict[str, Any] = {"the learner": run.learner} if isinstance(run, DomainsRun) else {}
        if isinstance(run, DomainsRun) and run.config.code:
            self._module_state = ModuleState(run.method, run.config.code)
            self._live = run.live()
        if checkpoints.last:
            self._load(checkpoints.last.state)
        self._saved_at, self._saved_stage = time.perf_counter(), self._stage()
        self._warned = False

    def save_if_due(self) -> None:
        run, now = self._run, time.perf_counter()
        due = now - self._saved_at >= self._checkpoints.seconds or self._stage() != self._saved_stage
        if not (due or self._checkpoints.urgent()) or run.finished:
            return
        try:
            state = self._dump()
        except Unsavable as error:
            if not self._warned:
                self._warned = True
                self._checkpoints.warn(str(error))
        else:
            self._checkpoints.save(Checkpoint(state, run.fraction, now - self._began, self._origin))
        self._saved_at, self._saved_stage = time.perf_counter(), self._stage()

    def _dump(self) -> bytes:
        state = self._run.state()
        if self._run.config.draws_globally:
            state |= {"generators": global_rng.state(self._device)}
        if not self._module_state:
            return checkpoint.dumps(state, device=self._device, named=self._live)
        self._module_state.check()
        return checkpoint.dumps(state, unshared=True, device=self._device, named=self._named())

    def _named(self) -> dict[str, Any]:
        return (self._module_state.named if self._module_state else {}) | self._live

    def _load(self, saved: bytes) -> None:
        state = checkpoint.loads(saved, self._device, self._named())
        self._run.load(state)
        if "generators" in state:
            global_rng.load(state["generators"], self._device)

    def _stage(self) -> int:
        return self._run.stages_done if isinstance(self._run, DomainsRun) else 0
