"""Connects a run to its caller's store: what it starts from, and when it is checkpointed."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from seqml.errors import Unsavable
from seqml.protocols.staged import ProtocolConfig, StagedProtocol
from seqml.runtime.memo import Chain, Memo
from seqml.runtime.packing import Packer
from seqml.runtime.result import Checkpoint
from seqml.runtime.run import Run, Unloadable
from seqml.runtime.stages import SavedStage, StoredStages, places, setup_of


@dataclass(frozen=True)
class Checkpoints:
    """A trial goes on from `last`, and calls `save` every `seconds` and after each stage's evaluations."""

    seconds: float
    save: Callable[[Checkpoint], None]
    warn: Callable[[str], None]
    """Told why the trial's state cannot be saved, or `last` cannot be loaded. The trial goes on."""
    last: Checkpoint | None = None
    urgent: Callable[[], bool] = lambda: False
    """Asked after each step: whether to save now."""
    stages: StoredStages = field(default_factory=StoredStages)
    share: Callable[[SavedStage], None] = lambda _: None
    """Given each stage that is wanted, and then its scores."""

    def without_cause_of(self, error: Unloadable) -> Self:
        """Leave out the checkpoint, or else the stages, that could not be loaded."""
        if error.stored is self.last:
            self.warn(f"Its checkpoint cannot be loaded, so it starts afresh: {error}")
            return replace(self, last=None)
        return replace(self, stages=replace(self.stages, saved=()))


def restore_run(protocol: StagedProtocol, origin: Mapping[str, Any], checkpoints: Checkpoints) -> Run:
    """Return the protocol's run with the stored stages that suit it, at its last checkpoint if it has one."""
    trial = protocol.trial
    memo = Memo(
        places(trial.config, trial.seed, trial.datasets),
        Chain(setup_of(origin)),
        [stage for stage in checkpoints.stages.saved if stage.suits(origin)],
        checkpoints.stages.wanted,
        checkpoints.share,
    )
    run = Run(protocol, memo, Packer(protocol))
    if checkpoints.last:
        run.resume(checkpoints.last)
    if not _has_planned_versions(trial.config, origin, checkpoints.last):
        memo.leave()
    return run


def _has_planned_versions(config: ProtocolConfig, origin: Mapping[str, Any], last: Checkpoint | None) -> bool:
    """Whether the whole trial has the libraries that its stages are named after. If not, it shares none."""
    planned = config.code.libraries if config.code else ()
    versions = origin["versions"]
    if last and last.provenance.get("versions") != versions:
        return False
    return all(versions.get(name) == version for name, version in planned)


class Saver:
    """Checkpoints a run when that is due. `began` is the trial's start, by `time.perf_counter`."""

    def __init__(self, run: Run, checkpoints: Checkpoints, origin: dict[str, Any], began: float) -> None:
        self._run, self._checkpoints, self._origin, self._began = run, checkpoints, origin, began
        self._saved_at, self._warned = time.perf_counter(), False

    def save_if_due(self, stage_ended: bool) -> None:
        checkpoints, now = self._checkpoints, time.perf_counter()
        if not (stage_ended or now - self._saved_at >= checkpoints.seconds or checkpoints.urgent()):
            return
        try:
            state = self._run.checkpoint().to_bytes()
        except Unsavable as error:
            if not self._warned:
                checkpoints.warn(str(error))
            self._warned = True
        else:
            checkpoints.save(Checkpoint(state, self._run.fraction, now - self._began, self._origin))
        self._saved_at = time.perf_counter()
