"""The stored stages: stages/LINE/STEPS-SETUP is a state, and the .json beside it the accuracies taken there.

They only save time, so one that is damaged or has gone counts as absent.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from seqml.errors import InputError
from seqml.runtime.stages import SavedStage, Stage
from tune.storage import files
from tune.storage.store import Store

MOST_SCORES = 2000
"""A file starts anew beyond this, as every point of a user's method may add to that of one first domain."""


class StageFiles:
    def __init__(self, store: Store, fresh: str | None = None) -> None:
        """A fresh run gives its mark, and sees only the stages that have it."""
        self._root, self._fresh = store.root / "stages", fresh

    def beginnings(self, stage: Stage) -> list[SavedStage]:
        """Those that have a state and that this stage can start from, the longest first. None is read."""
        found = []
        for line in stage.lines:
            with suppress(OSError):
                names = (
                    re.fullmatch(r"([0-9]+)-([0-9a-f]+)", path.name) for path in (self._root / line).iterdir()
                )
                found += [SavedStage(line, int(name[1]), name[2]) for name in names if name]
        usable = (each for each in found if stage.begins_with(each.line, each.steps))
        return sorted((each for each in usable if self._trusts(each.name)), key=lambda each: -each.steps)

    def discard_distrusted(self, stage: Stage) -> None:
        """A fresh run deletes the other states and scores of a stage's lines, so that no sweep finds them."""
        for line in stage.lines if self._fresh else ():
            with files.writing(self._root / line):
                for path in sorted((self._root / line).glob("*"), reverse=True):  # scores before their state
                    name = re.fullmatch(r"([0-9]+-[0-9a-f]+)(\.json)?", path.name)
                    if name and not self._trusts(f"{line}/{name[1]}"):
                        path.unlink(missing_ok=True)

    def for_trial(self, stages: Sequence[Stage]) -> list[SavedStage]:
        """All that a trial can use, on whichever kind of machine it is given."""
        listed = [self.beginnings(stage) for stage in stages]
        setups = {each.setup for own in listed for each in own}
        return [
            saved
            for setup in setups
            for saved in self._read(stages, [[each for each in own if each.setup == setup] for own in listed])
        ]

    def scores(self, saved: SavedStage) -> dict[str, float]:
        with suppress(InputError):
            if record := files.read_checked(self._scores_path(saved)):
                return dict(record.get("scores", {}))
        return {}

    def save(self, saved: SavedStage, trial_id: str) -> None:
        """Two trials that write one stage write the same state. One may lose the other's accuracies."""
        path = self._root / saved.name
        with files.writing(path.parent):
            path.parent.mkdir(parents=True, exist_ok=True)
            if saved.state is not None:
                header = {"trial_id": trial_id, "stage": saved.name, "fresh": self._fresh}
                files.write(path, files.seal(header, saved.state), durable=False)
            if saved.scores:
                earlier = self.scores(saved)
                scores = (earlier if len(earlier) < MOST_SCORES else {}) | dict(saved.scores)
                record = files.encode_checked({"scores": scores})
                files.write(self._scores_path(saved), record, durable=False)

    def _read(self, stages: Sequence[Stage], listed: list[list[SavedStage]]) -> Iterator[SavedStage]:
        """A stage whose accuracies are all known needs no state, if the trial can go on from a later one."""
        later = False
        for stage, candidates in zip(stages[::-1], listed[::-1], strict=True):
            skippable, later = later, False
            for saved in candidates:
                scores = self.scores(saved) if saved.steps == stage.steps else {}
                skipped = skippable and {*stage.scores.values()} <= scores.keys()
                state = None if skipped else self._state(saved)
                if skipped or state:
                    later = True
                    yield replace(saved, state=state, scores=scores)
                    break

    def _trusts(self, name: str) -> bool:
        return not self._fresh or files.header(self._root / name).get("fresh") == self._fresh

    def _state(self, saved: SavedStage) -> bytes | None:
        with suppress(OSError, ValueError):
            header, state = files.unseal((self._root / saved.name).read_bytes())
            return state if header.get("stage") == saved.name else None
        return None

    def _scores_path(self, saved: SavedStage) -> Path:
        return self._root / f"{saved.name}.json"
