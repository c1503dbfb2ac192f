"""What the parts of a trial cost, as a pilot measures them, and which trials cost alike."""

import json
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from seqml.config.keys import DATA
from seqml.data.dataset import Dataset, Split
from seqml.data.episodes import TURNS
from seqml.oldconfig import Config

COUNTS = ("steps", "eval_tasks", "eval_runs")
"""They say how often something is done, and not what it costs each time."""


@dataclass(frozen=True)
class StageTiming:
    step: float
    """Seconds, once it is warm."""
    share: float
    """How many steps the method takes here for each of `steps`."""
    rest: float
    """The seconds of the warm-up, and of the method's work at the stage's end."""
    saving: float
    """The seconds of one checkpoint."""
    checkpoint_bytes: int
    stage_bytes: int
    point_bytes: int
    """Of one point of the training curves."""


@dataclass(frozen=True)
class Timing:
    """Times are in seconds, and sizes in bytes."""

    device: str
    machine: str
    """The `setup` of the stored stages that it can use."""
    setup: float
    stages: list[StageTiming]
    timed_stages: int
    """Those after them were out of time, and are taken to be like the last of them."""
    episode: float
    """Scoring one episode, or under `tasks` one whole sequence."""
    image: float
    """What each distinct image adds to one accuracy."""
    frozen: float
    """Embedding an image with a frozen backbone, which a trial does once."""
    frozen_block: int
    """How many neighbouring images that backbone embeds together."""
    memory: int
    """The process's peak, apart from its data sets."""
    card_memory: int
    weight_bytes: int
    diverged: bool


def shape(config: Config, datasets: Mapping[str, Dataset]) -> str:
    """The same for trials whose steps and episodes cost the same.

    Of a rate or weight of ours it matters only whether it is 0. A user's option may mean anything.
    """
    plugins = config.plugins
    own = tuple(f"{key}." for key in plugins.sources)
    settings = {
        key: bool(value) if isinstance(value, float) and not key.startswith(own) else value
        for key, value in config.flat().items()
        if key not in (*COUNTS, *DATA)
    }
    colours = sorted(datasets[name].splits["test"].images.shape[3] for name in config.datasets)
    data = len(getattr(config, "domains", ())), colours
    return json.dumps([settings, data, dict(plugins.sources)], sort_keys=True)


def data_bytes(datasets: Mapping[str, Dataset]) -> int:
    return sum(split.images.nbytes for dataset in datasets.values() for split in dataset.splits.values())


@lru_cache(maxsize=4096)
def images_reached(split: Split, rotate: bool, ways: int, each: int, episodes: int, block: int = 1) -> float:
    """How many distinct images so many episodes are expected to hold, with `each` images of a class.

    With `block`, an image brings along the others of its block of that many neighbours.
    """
    turns, total = TURNS if rotate else 1, 0.0
    for size, classes in Counter(split.counts).items():
        missed = math.prod(max(0, size - block - drawn) / (size - drawn) for drawn in range(each))
        chance = ways / (len(split.counts) * turns) * (1 - missed)
        total += turns * classes * size * (1 - (1 - chance) ** episodes)
    return total
