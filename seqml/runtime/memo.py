"""A running trial's memo of stages: what the store has of them, and what the trial hands on to it."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from seqml.protocols.staged import Stage
from seqml.runtime.identity import digest
from seqml.runtime.stages import Place, SavedStage
from seqml.runtime.state import State


@dataclass
class Chain:
    """The stored stages that a trial consists of so far. A checkpoint holds it."""

    setup: str | None
    """None once the trial has done something that no other with the same stages would."""
    names: dict[str, str] = field(default_factory=dict)
    """Each stage's name, by its key."""
    arrays: tuple[str, ...] = ()
    """Those of the last, which the next need not store again."""
    shorter: list[str] = field(default_factory=list)
    """The beginnings of an extensible stage that it has saved or used, and stages of other chains."""
    reused: list[str] = field(default_factory=list)


class Memo:
    def __init__(
        self,
        places: Mapping[Stage, Place],
        chain: Chain,
        saved: Iterable[SavedStage] = (),
        wanted: Collection[Place] = (),
        share: Callable[[SavedStage], None] = lambda _: None,
    ) -> None:
        """`saved` is the store's chain for this set-up, and `share` is given the stages that are `wanted`."""
        self._places, self.chain, self._wanted, self._share = places, chain, wanted, share
        self._saved = {stage.place.key: stage for stage in saved}

    def go_on_from(self, chain: Chain) -> None:
        """Take up a checkpoint's chain. The store's is of use only if it is the same so far."""
        same_setup, self.chain = chain.setup == self.chain.setup, chain
        if not same_setup:
            self.leave()
        if any(key not in self._saved or self._saved[key].name != name for key, name in chain.names.items()):
            self._saved = {}

    def leave(self) -> None:
        """Neither use nor save any further stage."""
        self.chain.setup, self._saved = None, {}

    def has_passed(self, stage: Stage) -> bool:
        return stage in self._places and self._places[stage].key in self.chain.names

    def stored(self, stage: Stage) -> SavedStage | None:
        """Return the stage, or a beginning of it, if the store has one."""
        return self._saved.get(self._places[stage].key) if stage in self._places else None

    def is_next(self, saved: SavedStage) -> bool:
        """Whether it is known to have gone on from the trial's last stage."""
        return saved.parent == self._last()

    def use(self, stage: Stage, saved: SavedStage) -> None:
        """Note a stored stage that the trial has loaded or passed over."""
        if saved.place == self._places[stage] and self.is_next(saved):
            self.chain.names[saved.place.key] = saved.name
            self.chain.arrays = saved.state.uses if saved.state else ()
        else:
            self.chain.shorter.append(saved.name)
        if saved.state:
            self.chain.reused.append(saved.name)

    def wants(self, stage: Stage, steps: int) -> bool:
        """Whether to save the stage after so many of its extensible steps. None is saved beyond a gap."""
        if not self.chain.setup or stage != next(islice(self._places, len(self.chain.names), None), None):
            return False
        saved, place = self.stored(stage), Place(self._places[stage].key, steps)
        is_beginning_in_store = saved and saved.place == place and steps < stage.extensible_steps
        return place in self._wanted and not is_beginning_in_store

    def save(self, stage: Stage, steps: int, state: State) -> None:
        assert self.chain.setup
        place, parent = Place(self._places[stage].key, steps), self._last()
        checksum = digest([parent, state.checksum])
        saved = SavedStage(place, self.chain.setup, checksum, parent, state.without(set(self.chain.arrays)))
        self._share(saved)
        if steps < stage.extensible_steps:
            self.chain.shorter.append(saved.name)
        else:
            self.chain.names[place.key], self.chain.arrays = saved.name, state.uses

    def file_scores(self, stage: Stage, scores: Mapping[str, Any]) -> None:
        if scores and self.chain.setup and self.has_passed(stage):
            place = self._places[stage]
            checksum = self.chain.names[place.key].rpartition("-")[2]
            self._share(SavedStage(place, self.chain.setup, checksum, scores=scores))

    def _last(self) -> str | None:
        return next(reversed(self.chain.names.values()), None)

    def provenance(self) -> dict[str, list[str]]:
        stages = [*self.chain.shorter, *self.chain.names.values()]
        return {"stages": stages, "reused": self.chain.reused} if stages else {}
