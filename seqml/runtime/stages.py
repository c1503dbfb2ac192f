"""The keys under which stages are stored, and the form in which they travel to and from the store."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from seqml.protocols.staged import Datasets, ProtocolConfig, Stage
from seqml.runtime.identity import digest
from seqml.runtime.revisions import revisions
from seqml.runtime.seal import edits
from seqml.runtime.state import State


class Place(NamedTuple):
    key: str
    """A hash of all that the stage's training, and that of the stages before it, can read."""
    steps: int
    """Those of an extensible stage, which can go on from one with fewer. Any other has 0."""


@dataclass(frozen=True)
class SavedStage:
    place: Place
    setup: str
    """A hash of what decided its rounding."""
    checksum: str
    """Of its state, and of those before it. Where training does not repeat, a place may have several."""
    parent: str | None = None
    """The name of the stage that it went on from."""
    state: State | None = None
    """A trial gets none for a stage that it can pass over."""
    scores: Mapping[str, Any] = field(default_factory=dict)
    """The evaluations of this very state, each under a hash of what else decides it."""

    @property
    def name(self) -> str:
        return f"{self.place.key}/{self.place.steps}-{self.setup}-{self.checksum}"

    def suits(self, origin: Mapping[str, Any]) -> bool:
        """Whether a trial with this provenance would have computed the same."""
        return self.setup == setup_of(origin)

    def measured(self, keys: Mapping[Any, str | None]) -> dict[Any, Any]:
        """Return its scores by evaluation, for those of the `score_keys` that it has."""
        return {name: self.scores[key] for name, key in keys.items() if key and key in self.scores}

    def unpack(self, packer: Any) -> Any:
        return packer.unpack(self.state)


@dataclass(frozen=True)
class StoredStages:
    """For each set-up, a chain of stages that a trial can start from, and the places to save more at."""

    saved: Sequence[SavedStage] = ()
    wanted: Collection[Place] = ()


def places(config: ProtocolConfig, seed: int, datasets: Datasets) -> dict[Stage, Place]:
    """Return the place of each of a trial's stages that is stored."""
    stored, before = {}, digest([training_settings(config), seed])
    for stage in config.stages(datasets):
        if stage.reads is not None:
            stored[stage] = place = Place(digest([before, stage.reads]), stage.extensible_steps)
            before = digest(place)
    return stored


def score_keys(config: ProtocolConfig, stage: Stage, datasets: Datasets) -> dict[Any, str | None]:
    """Return each of a stage's evaluations with the key under which it is stored, if it is."""
    evaluations = config.evaluations(stage, datasets)
    return {evaluation: None if reads is None else digest(reads) for evaluation, reads in evaluations.items()}


def training_settings(config: ProtocolConfig) -> dict[str, Any]:
    """Return what decides all of a trial's stages, but for its seed. A user's code counts by what it does."""
    settings = {key: value for key, value in config.identifying().items() if key not in config.STAGE_KEYS}
    for key, program in config.plugins.programs.items():
        names = settings[key] if isinstance(settings[key], list) else [settings[key]]
        settings[key] = [re.sub(r"^.*:", ":", name) for name in names], program.text
        del settings[f"{key} source"]
    if loaded := config.plugins.loaded:
        settings["loaded"] = loaded.digest
    corrected = {f"{part} revision": number for part, number in revisions(config).items() if number > 1}
    return settings | corrected | {"edits": edits()}


def setup_of(origin: Mapping[str, Any]) -> str:
    """Hash what decides a trial's rounding. A user's code may have flipped torch's switches."""
    from seqml import torch_flags

    on_cpu = origin["device"] == "cpu"
    idle = "backends.cudnn." if on_cpu else "num_threads"
    switches = {name: str(at) for name, at in torch_flags.positions().items() if not name.startswith(idle)}
    libraries = [origin["versions"].get(name) for name in ("torch", "numpy", "transformers")]
    setup = [origin["device"], origin["processor" if on_cpu else "fast_gpu"], libraries, switches]
    return digest([*setup, origin["fast_cpu"]] if origin["fast_cpu"] else setup)[:8]
