"""The stored stages: stages/KEY/STEPS-SETUP-CHECKSUM is a state, and the .json beside it has its scores.

They only save time, so one that is damaged or has gone counts as absent.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from seqml.errors import InputError
from seqml.protocols.staged import Datasets, ProtocolConfig
from seqml.runtime.stages import Place, SavedStage, places, score_keys
from seqml.runtime.state import Bytes, State
from tune.storage import files
from tune.storage.migrations.stages import older_folders, older_stages
from tune.storage.store import Store

NAME = re.compile(r"([0-9]+)-([0-9a-f]+)-([0-9a-f]+)")
ANY_NAME = re.compile(r"[0-9]+(-[0-9a-f]+){1,2}")


class _Damaged(Exception):
    """A stage that cannot be read. The argument is its name."""


class StageFiles:
    def __init__(self, store: Store, fresh: str | None = None) -> None:
        """Open the stages. A fresh run gives its mark, and sees only the stages that have it."""
        self._root, self._fresh = store.root / "stages", fresh

    def listed(self, place: Place) -> list[SavedStage]:
        """Return the stages at this place and their beginnings, without their states and scores."""
        stages = []
        for path in sorted((self._root / place.key).glob("*")):
            if (name := NAME.fullmatch(path.name)) and int(name[1]) <= place.steps:
                header = files.header(path)
                if self._fresh in (None, header.get("fresh")):
                    stages.append(
                        SavedStage(Place(place.key, int(name[1])), name[2], name[3], header.get("parent"))
                    )
        return stages

    def chains(self, wanted: Iterable[Place], damaged: Collection[str] = ()) -> list[list[SavedStage]]:
        """Return for each set-up the longest chain of stages of which each went on from the one before."""
        longest: dict[str, list[SavedStage]] = {}
        ending_in: dict[str | None, list[SavedStage]] = {None: []}
        for place in wanted:
            usable = [
                stage
                for stage in self.listed(place)
                if stage.parent in ending_in and stage.name not in damaged
            ]
            chains = [
                [*ending_in[stage.parent], stage]
                for stage in sorted(usable, key=lambda stage: stage.place.steps)
            ]
            longest |= {chain[-1].setup: chain for chain in chains}
            ending_in = {chain[-1].name: chain for chain in chains if chain[-1].place == place}
            if not ending_in:
                break
        return list(longest.values())

    def for_trial(self, config: ProtocolConfig, seed: int, datasets: Datasets) -> list[SavedStage]:
        """Return all that a trial can use, on whichever kind of machine it is given."""
        saved = self._whole_chains(config, seed, datasets)
        return [*saved, *self._with_states(self.older(config, seed, datasets, saved))]

    def older(
        self, config: ProtocolConfig, seed: int, datasets: Datasets, beyond: Iterable[SavedStage] = ()
    ) -> list[SavedStage]:
        """Return an older store's stages that go beyond these, the longest first and without their states."""
        if self._fresh or not (folders := older_folders(self._root, config, seed, datasets)):
            return []
        by_stage, reached = places(config, seed, datasets), dict(sorted(saved.place for saved in beyond))
        stages = [
            saved
            for stage, folder in folders.items()
            for saved in older_stages(self._root / folder, by_stage[stage], config)
            if saved.place.steps > reached.get(saved.place.key, -1)
        ]
        return sorted(stages, key=lambda saved: -saved.place.steps)

    def _with_states(self, older: Iterable[SavedStage]) -> Iterator[SavedStage]:
        """Read the first that is whole for each key and set-up."""
        read = set()
        for saved in older:
            with suppress(_Damaged):
                if (saved.place.key, saved.setup) not in read:
                    yield replace(saved, state=State(self._body(saved), (), (), {}))
                    read.add((saved.place.key, saved.setup))

    def folders(self, config: ProtocolConfig, seed: int, datasets: Datasets) -> list[str]:
        """Return the names of those in which a trial's stages lie, or will."""
        keys = [place.key for place in places(config, seed, datasets).values()]
        return [*keys, *older_folders(self._root, config, seed, datasets).values()]

    def _whole_chains(self, config: ProtocolConfig, seed: int, datasets: Datasets) -> list[SavedStage]:
        stages, damaged = places(config, seed, datasets), set[str]()
        while chains := self.chains(stages.values(), damaged):
            wanted = {
                place.key: score_keys(config, stage, datasets).values() for stage, place in stages.items()
            }
            try:
                return [saved for chain in chains for saved in self._read(chain, wanted)]
            except _Damaged as error:
                damaged.add(error.args[0])
        return []

    def _read(
        self, chain: list[SavedStage], wanted: Mapping[str, Collection[str | None]]
    ) -> list[SavedStage]:
        """Add the scores, and the states of the last stage and of those that lack a wanted score."""
        read: list[SavedStage] = []
        arrays, missing = dict[str, Bytes](), set[str]()
        for saved in reversed(chain):
            scores = self.scores(saved)
            needed = not read or not {*wanted[saved.place.key]} <= scores.keys()
            state = State.from_bytes(self._body(saved)) if needed or missing else None
            if state:
                missing |= set(state.uses) - arrays.keys() if needed else set()
                arrays |= {name: state.arrays[name] for name in missing & state.arrays.keys()}
                missing -= arrays.keys()
            read.append(
                replace(
                    saved, scores=scores, state=replace(state, arrays=arrays) if state and needed else None
                )
            )
        return read

    def _body(self, saved: SavedStage) -> memoryview:
        with suppress(OSError, ValueError):
            header, body = files.read_binary(self._root / saved.name)
            if header.get("stage") == saved.name:
                return body
        raise _Damaged(saved.name)

    def scores(self, saved: SavedStage) -> dict[str, Any]:
        with suppress(InputError):
            if record := files.read_checked(self._root / f"{saved.name}.json"):
                return dict(record.get("scores", {}))
        return {}

    def save(self, saved: SavedStage, trial_id: str) -> None:
        """Store a stage's state and scores.

        Two trials that write one name write the same state. One may lose the other's scores.
        """
        path = self._root / saved.name
        with files.writing(path.parent):
            path.parent.mkdir(parents=True, exist_ok=True)
            if saved.state:
                header = {
                    "trial_id": trial_id,
                    "stage": saved.name,
                    "parent": saved.parent,
                    "fresh": self._fresh,
                }
                files.write(path, *files.encode_binary(header, *saved.state.pieces()), durable=False)
            if saved.scores:
                record = files.encode_checked({"scores": self.scores(saved) | dict(saved.scores)})
                files.write(self._root / f"{saved.name}.json", record, durable=False)

    def discard_distrusted(self, config: ProtocolConfig, seed: int, datasets: Datasets) -> None:
        """Delete these stages' other states and scores in a fresh run, so that no sweep finds them."""
        for name in self.folders(config, seed, datasets) if self._fresh else ():
            with files.writing(folder := self._root / name):
                for path in sorted(folder.glob("*"), reverse=True):  # scores come first
                    state = path.with_name(path.name.removesuffix(".json"))
                    if ANY_NAME.fullmatch(state.name) and files.header(state).get("fresh") != self._fresh:
                        path.unlink(missing_ok=True)
