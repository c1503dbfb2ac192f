"""Lets a running trial skip the training and scoring that is stored, and hands on what it computes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch

from seqml import torch_flags
from seqml.checkpoints.packer import Packer
from seqml.errors import Unsavable
from seqml.protocols.domains import DomainsRun
from seqml.protocols.run import Position, Run
from seqml.runtime.identity import digest
from seqml.runtime.stages import Offer, SavedStage, Stage, declares

CUDNN_ON_A_CPU = {
    "backends.cudnn.allow_tf32": None,
    "backends.cudnn.conv.fp32_precision": "ieee",
    "backends.cudnn.rnn.fp32_precision": "tf32",
}
"""These switches decide nothing on a CPU. Its stored stages are named by these values."""


class UnusableStage(Exception):
    """A stored stage does not fit a new run, as when a buffer has grown. The run may be half loaded."""


def setup_of(origin: Mapping[str, Any]) -> str:
    """A hash of what decides a trial's rounding. A user's code may have flipped torch's switches."""
    switches, on_cpu = torch_flags.positions(), origin["device"] == "cpu"
    if on_cpu:
        switches |= CUDNN_ON_A_CPU
    else:
        del switches["num_threads"]
    libraries = [origin["versions"].get(name) for name in ("torch", "numpy", "transformers")]
    return digest(
        [origin["device"], origin["processor" if on_cpu else "fast_gpu"], libraries, repr(switches)]
    )[:8]


class Sharing:
    """Advances a run. It shares for as long as the run is where any trial with these stages would be."""

    def __init__(
        self,
        run: Run,
        packer: Packer,
        stages: Sequence[Stage],
        setup: str,
        offer: Offer,
        share: Callable[[SavedStage], None],
    ) -> None:
        self._run, self._packer, self._stages, self._share = run, packer, stages, share
        self._setup, self._wanted = setup, set(offer.wanted)
        self._active = bool(offer.stored or offer.wanted)
        self.names: list[str] = []
        """Of the stages that the trial has passed, and that the store has or was given."""
        self.reused: list[str] = []
        """Those that it has started from."""
        own = [each for each in offer.stored if each.setup == setup]
        self._stored = [
            [each for each in own if stage.begins_with(each.line, each.steps)] for stage in stages
        ]
        self._scored = [False] * len(stages)
        self._ends: dict[int, SavedStage] = {}
        for number, stage in enumerate(stages):
            whole = [each for each in self._stored[number] if each.steps == stage.steps]
            if whole:
                self._ends[number] = whole[0]
                self._scored[number] = {*stage.scores.values()} <= whole[0].scores.keys()
        if isinstance(run, DomainsRun):
            run.around_scoring = self._watching

    def state(self) -> dict[str, Any] | None:
        return (
            {"setup": self._setup, "names": [*self.names], "reused": [*self.reused]} if self._active else None
        )

    def load(self, state: dict[str, Any] | None) -> None:
        """Training that was rounded on another machine is no beginning for a trial on this one."""
        self._active &= state is not None and state["setup"] == self._setup
        if state:
            self.names, self.reused = state["names"], state["reused"]

    def advance(self) -> None:
        run = self._run
        if not (self._active and (at := run.position)):
            return run.advance()
        at = self._skip_ahead(at)
        stage = self._stages[at.stage]
        if at.trained or (stage.extensible and at.steps):
            self._save(at, stage.steps if at.trained else at.steps)
        if at.trained and isinstance(run, DomainsRun):
            return self._score(run, at.stage)
        return run.advance()

    def _skip_ahead(self, at: Position) -> Position:
        """Go to the furthest stored state that leaves no accuracy untaken."""
        last = at.stage
        while last + 1 < len(self._stages) and self._scored[last]:
            last += 1
        for number in range(last, at.stage - 1, -1):
            offered, self._stored[number] = self._stored[number], []
            further = [each for each in offered if number > at.stage or self._is_ahead(each, at)]
            if saved := max(
                (each for each in further if each.state), key=lambda each: each.steps, default=None
            ):
                for passed in range(at.stage, number):
                    self._recall(passed)
                try:
                    self._run.load_stage(number, self._packer.unpack(saved.state or b""))
                except Exception as error:
                    raise UnusableStage(saved.name) from error
                self._wanted.discard((self._stages[number].line, saved.steps))
                self.reused.append(saved.name)
                self._note(saved)
                return self._run.position or at
        return at

    def _is_ahead(self, saved: SavedStage, at: Position) -> bool:
        """A method decides for itself how many steps a whole stage has."""
        return not at.trained and (saved.steps == self._stages[at.stage].steps or saved.steps > at.steps)

    def _save(self, at: Position, steps: int) -> None:
        run, place = self._run, (self._stages[at.stage].line, steps)
        if place not in self._wanted:
            return
        self._wanted.remove(place)
        generators, later = run.config.draws_globally, []
        if isinstance(run, DomainsRun):
            generators = run.config.steps_draw_globally if run.plain else generators
            if declares(run.config, "shares_beginnings") and not run.network.shared_head:
                later = [f"weights {n + 1}" for n in range(run.method.domain + 1, len(run.network.heads))]
        # Between two points of the curves, a trial may have diverged unnoticed.
        if at.trained or all(torch.isfinite(each).all() for each in run.watched()):
            with suppress(Unsavable):
                state = self._packer.pack(run.stage_state(), generators=generators, forbidden=later)
                self._share(SavedStage(*place, self._setup, state))
                self._note(saved := SavedStage(*place, self._setup))
                if at.trained:
                    self._ends.setdefault(at.stage, saved)

    def _score(self, run: DomainsRun, number: int) -> None:
        self._recall(number)
        before = {*run.known[number]}
        run.advance()
        names, end = self._stages[number].scores, self._ends.get(number)
        new = {names[score]: value for score, value in run.known[number].items() if score not in before}
        if new and end and self._active:
            self._share(SavedStage(end.line, end.steps, end.setup, scores=new))

    def _recall(self, number: int) -> None:
        if (end := self._ends.get(number)) and isinstance(self._run, DomainsRun):
            wanted = self._stages[number].scores.items()
            self._run.known[number] |= {
                score: end.scores[name] for score, name in wanted if name in end.scores
            }
            self._note(end)

    def _note(self, saved: SavedStage) -> None:
        self.names += [saved.name] * (saved.name not in self.names)

    @contextmanager
    def _watching(self) -> Iterator[None]:
        """Scoring that draws a number or changes a module makes all that follows depend on the evaluation."""
        watched = self._active and self._run.config.draws_globally
        before = self._described() if watched else None
        yield
        if watched:
            self._active = before is not None and before == self._described()

    def _described(self) -> bytes | None:
        with suppress(Unsavable):
            return self._packer.pack(self._run.state() | {"matrices": None}, generators=True)
        return None
