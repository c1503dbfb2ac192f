"""The one loop that runs every protocol: stage by stage, from the store where it can, and resumable."""

from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any

from seqml.errors import Unsavable
from seqml.protocols.staged import Stage, StagedProtocol
from seqml.runtime.log import TrainingLog
from seqml.runtime.memo import Chain, Memo
from seqml.runtime.packing import Packer
from seqml.runtime.result import Checkpoint
from seqml.runtime.stages import SavedStage, score_keys
from seqml.runtime.state import State

Validated = Callable[[dict[str, float | None]], None]


class Unloadable(Exception):
    """A stored state does not fit the trial, which may now be half loaded."""

    def __init__(self, stored: Checkpoint | SavedStage, cause: Exception) -> None:
        super().__init__(f"{type(cause).__name__}: {cause}")
        self.stored = stored


class Run:
    """Takes a protocol that has just been set up. Without a packer it can neither save nor load."""

    def __init__(
        self, protocol: StagedProtocol, memo: Memo | None = None, packer: Packer | None = None
    ) -> None:
        self.protocol, self._packer = protocol, packer
        self.memo = memo or Memo({}, Chain(None))
        self.log = TrainingLog(protocol.report, protocol.watched)
        self.stages: list[Stage] = protocol.config.stages(protocol.trial.datasets)
        self.number = 0
        """That of the current stage."""
        self._resumed_in: Stage | None = None
        self._evaluated = 0.0
        """The share of the stage's evaluations that are done."""
        self._unscored: str | None = None
        """The checksum of the state before the stage's evaluations."""
        protocol.stage = self.stages[0]

    def work(self, validated: Validated | None = None) -> Iterator[bool]:
        """Yield wherever it can be checkpointed, and at the end. True follows a stored stage's scoring."""
        protocol = self.protocol
        while not self.finished:
            stage = protocol.stage = self.stages[self.number]
            keys = score_keys(protocol.config, stage, protocol.trial.datasets)
            measured = protocol.measured.setdefault(stage.name, {})
            stored = self.memo.stored(stage)
            if measured:  # It was resumed during these evaluations.
                yield from self._evaluate(stage, keys)
            elif stored and stored.state is None:  # The store has all its scores, and a later state.
                measured |= stored.measured(keys)
                self.memo.use(stage, stored)
            else:
                yield from self._train(stage, stored)
                measured |= stored.measured(keys) if stored else {}
                yield from self._evaluate(stage, keys)
            self.number, self._evaluated = self.number + 1, 0.0
            if validated and not self.finished and (figures := protocol.validation_so_far()):
                validated(figures)
        yield False

    @property
    def finished(self) -> bool:
        return self.number == len(self.stages)

    @property
    def fraction(self) -> float:
        return 1.0 if self.finished else self.protocol.progress(self._evaluated)

    def _train(self, stage: Stage, stored: SavedStage | None) -> Iterator[bool]:
        protocol = self.protocol
        if stored and self._is_ahead(stored, stage):
            self._load_stage(stage, stored)
        elif stage != self._resumed_in:
            self.log.losses = [] if stage.extensible_steps else None
            protocol.begin()
            if self.number and protocol.steps():  # Beginning may have been long work.
                yield False
        while protocol.steps_done < protocol.steps():
            self.log.add(protocol.step(), protocol.steps_done, protocol.steps())
            if protocol.steps_done < stage.extensible_steps:
                self._save(stage, protocol.steps_done)
            yield False
        self._save(stage, stage.extensible_steps)

    def _load_stage(self, stage: Stage, stored: SavedStage) -> None:
        so_far = self.log.curves.get("loss", [])
        self._load(stored)
        if self.log.losses:
            self.log.replay(stage.extensible_steps)
        elif stored.place.steps < stage.extensible_steps:
            raise Unloadable(stored, ValueError("it lacks the losses for the curves of a longer training"))
        # Where training does not repeat, a stage from outside the chain may be another run's.
        if not self.memo.is_next(stored) and self.log.curves.get("loss", [])[: len(so_far)] != so_far:
            raise Unloadable(stored, ValueError("it went on from another training"))
        self.memo.use(stage, stored)

    def _is_ahead(self, stored: SavedStage, stage: Stage) -> bool:
        """Whether it has trained further than this trial, which may have been resumed."""
        if stored.place.steps < stage.extensible_steps:
            return stored.place.steps > self.protocol.steps_done
        return not self.memo.has_passed(stage)

    def _save(self, stage: Stage, steps: int) -> None:
        if self.protocol.read_evaluation_key:
            self.memo.leave()
        # Between two points of the curves, a trial may have diverged unnoticed.
        wanted = self.memo.wants(stage, steps) and self.log.weights_are_finite()
        if wanted and (state := self._stage_state()):
            self.memo.save(stage, steps, state)

    def _evaluate(self, stage: Stage, keys: dict[Any, str | None]) -> Iterator[bool]:
        protocol, measured = self.protocol, self.protocol.measured[stage.name]
        missing = [evaluation for evaluation in keys if evaluation not in measured]
        # A user's scoring may draw a number or change a layer, and all that follows then depends on it.
        may_change = missing and protocol.config.code and self.memo.chain.setup and any(keys.values())
        if may_change and self._unscored is None:
            self._unscored = self._checksum()
        for evaluation in missing:
            measured[evaluation] = protocol.evaluate(evaluation)
            self._evaluated = len(measured) / len(keys)
            if evaluation != missing[-1]:
                yield False
        changed = may_change and (self._unscored is None or self._unscored != self._checksum())
        self._unscored = None
        if changed or protocol.read_evaluation_key:
            self.memo.leave()
        if missing:
            scores = {key: measured[evaluation] for evaluation, key in keys.items() if key}
            self.memo.file_scores(stage, scores)
            if stage != self.stages[-1]:
                yield stage.reads is not None

    def _stage_state(self) -> State | None:
        """Return the state as a stage stores it, if it can be saved."""
        try:
            return self._packer.pack({"log": self.log.state()}) if self._packer else None
        except Unsavable:
            return None

    def _checksum(self) -> str | None:
        return state.checksum if (state := self._stage_state()) else None

    def checkpoint(self) -> State:
        """Return all that `resume` needs, or raise Unsavable."""
        assert self._packer
        if self.protocol.read_evaluation_key:
            self.memo.leave()
        position = {"stage": self.protocol.stage.name, "measured": self.protocol.measured}
        sharing = {"chain": asdict(self.memo.chain), "unscored": self._unscored}
        return self._packer.pack({"log": self.log.state(), **position, **sharing})

    def resume(self, checkpoint: Checkpoint) -> None:
        state = self._load(checkpoint)
        self.number = self.stages.index(Stage(state["stage"]))
        self.protocol.stage = self._resumed_in = self.stages[self.number]
        self.protocol.measured = state["measured"]
        self.memo.go_on_from(Chain(**state["chain"]))
        self._unscored = state["unscored"]

    def _load(self, stored: Checkpoint | SavedStage) -> dict[str, Any]:
        assert self._packer
        try:
            state: dict[str, Any] = stored.unpack(self._packer)
            self._packer.restore(state)
            self.log.load(state["log"])
        except Exception as error:
            raise Unloadable(stored, error) from error
        return state
