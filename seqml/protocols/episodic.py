"""What the settings of the built-in protocols share: both train and score on episodes."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np

import seqml.data
from seqml.config.few_shot import IMAGE_KEYS, NetworkConfig, Rotations, Ways
from seqml.config.fields import Size
from seqml.config.keys import SHAPE
from seqml.data.dataset import Dataset, Split
from seqml.data.episodes import TURNS
from seqml.errors import InputError
from seqml.protocols.staged import Datasets, ProtocolConfig

MOST_VALUES, MOST_WEIGHTS = 10**11, 2 * 10**10
"""Limits on the products of settings that decide a trial's memory. Each is beyond the largest GPU."""
IMAGES = "ways x (shots + queries)"
PIXELS = f"{IMAGES} x image_size^2"

SHORT_SCORING = {"eval_tasks": 1, "eval_runs": 1, "eval_length": 2}
SMALL_EPISODES = {"ways": 2, "shots": 2, "queries": 1, "eval_ways": 2, "eval_shots": 2, "eval_queries": 1}
SMALL_STEP = SHORT_SCORING | SMALL_EPISODES | {"meta_batch": 2, "length": 2, "inner_steps": 1}
"""A step of two dozen images, which the machine that plans can take whatever the network."""


class EpisodicConfig(NetworkConfig, ProtocolConfig):
    eval_ways: Ways
    eval_shots: Size
    eval_queries: Size

    @classmethod
    def defaults(cls, flat: Mapping[str, Any], plugins: Any) -> dict[str, Any]:
        return {eval_key: flat.get(key, cls.model_fields[key].default) for key, eval_key in SHAPE.items()}

    def shape(self, split: str) -> dict[str, int]:
        """Return the ways, shots and queries of a split's episodes."""
        return {key: getattr(self, key if split == "train" else eval_key) for key, eval_key in SHAPE.items()}

    @abstractmethod
    def rotations_of(self, dataset: Dataset) -> Rotations:
        """Return the value of `rotations` that holds for it."""

    def rotates(self, dataset: Dataset, split: str) -> bool:
        """Whether each quarter turn of one of the split's classes is a further class."""
        return self.rotations_of(dataset) in (True, split)

    def classes(self, dataset: Dataset, split: str) -> int:
        return len(dataset.splits[split].counts) * (TURNS if self.rotates(dataset, split) else 1)

    def load_dataset(self, name: str, folder: Any) -> Dataset:
        return seqml.data.load(name, self.image_size, folder)

    def data_key(self, dataset: Dataset) -> list[Any]:
        return [dataset.fingerprint, self.rotations_of(dataset)]

    def data_keys(self, datasets: Datasets) -> list[Any]:
        return [self.data_key(datasets[name]) for name in self.datasets]

    def with_inputs(self, datasets: Datasets) -> Self:
        """Return the settings with what the data holds, or refuse what does not suit that."""
        first, *others = (datasets[name] for name in self.datasets)
        inputs, kind = first.inputs, first.kind
        for other in others:
            if other.inputs != inputs:
                raise InputError(f"{_holding(first)}, and {_holding(other)}. One network cannot take both.")
        if kind not in self._kinds_taken():
            fitting = {"texts": "a pretrained text encoder", "vectors": "identity or mlp"}
            advice = fitting.get(kind, "one for images")
            raise InputError(f"backbone: {_holding(first)}, which this one cannot take. Give {advice}.")
        of_images = {key: getattr(self, key) for key in IMAGE_KEYS & self.model_fields_set}
        options = dict(self.part_options["backbone"]) if self.backbone == "pretrained" else {}
        of_images |= {f"backbone.{key}": options.get(key) for key in ("resolution", "train_statistics")}
        if kind != "images" and (given := [key for key, value in of_images.items() if value]):
            raise InputError(f"{min(given)}: is a setting for images, and {_holding(first)}")
        return self.model_copy(update={"inputs": inputs})

    def _kinds_taken(self) -> tuple[str, ...]:
        if self.backbone == "pretrained":
            from seqml.networks.backbones.pretrained.files import reads_text

            return ("texts",) if reads_text(dict(self.part_options["backbone"])["model"]) else ("images",)
        if self.backbone in ("identity", "mlp"):
            return "vectors", "images"
        return ("images", "vectors", "texts") if "backbone" in self.plugins.sources else ("images",)

    def identifying(self) -> dict[str, Any]:
        in_data_keys = ("dataset", "domains", "rotations", "inputs")
        return {key: value for key, value in super().identifying().items() if key not in in_data_keys}

    def rehearsals(self, datasets: Datasets) -> list[tuple[Self, Datasets]]:
        """The papers' parts need none. A user's code may need the real episodes, and gets a second try."""
        if self.has_papers_parts:
            return []
        small = self._capped(SMALL_STEP), {name: _noise(dataset) for name, dataset in datasets.items()}
        if self.plugins.sources.keys() <= {"backbone"}:
            return [small]
        return [small, (self._capped(SHORT_SCORING), datasets)]

    def _capped(self, limits: Mapping[str, int]) -> Self:
        flat = self.flat()
        return self.of(
            flat | {key: min(flat[key], limits[key]) for key in flat.keys() & limits}, self.plugins
        )

    @property
    def has_papers_parts(self) -> bool:
        return self.backbone == "conv" and not self.code

    @property
    def replayable(self) -> bool:
        """Whether its steps suit a CUDA graph, as only the papers' own parts are known to."""
        plain = {"augment": [], "schedule": "constant", "weight_decay": 0.0}
        flat = self.flat()
        return self.has_papers_parts and all(flat.get(key, value) == value for key, value in plain.items())

    @property
    def pixels_of_an_episode(self) -> int:
        return self.ways * (self.shots + self.queries) * self.image_size**2

    def check_side(self, poolings: int) -> None:
        if self.backbone == "conv" and self.image_size < 2**poolings:
            raise ValueError(
                f"image_size: {self.image_size} is too small for depth {self.depth}, whose {poolings} "
                f"poolings need {2**poolings} pixels or more"
            )

    def check_weights(self, heads: int, head_layers: int, linear: bool) -> None:
        """Count the layers of `conv` that take `filters` channels, which are nearly all of a large one."""
        kernel, side = 9 * self.filters**2, self.image_size >> (self.depth + head_layers)
        head = head_layers * kernel + (self.ways * self.filters * side**2 if linear else 0)
        if self.backbone == "conv":
            weights = (self.depth - 1) * kernel + heads * head
            check_size("weights of the network", weights, "filters, depth and the heads", MOST_WEIGHTS)


def check_size(what: str, size: int, source: str, limit: int = MOST_VALUES) -> None:
    if size > limit:
        raise InputError(
            f"The {what} come to {size:,}, and the limit is {limit:,}. They follow from {source}."
        )


def _holding(dataset: Dataset) -> str:
    return f"{dataset.name} holds {dataset.describe_inputs()}"


def _noise(dataset: Dataset) -> Dataset:
    """Return just enough items for a small step: random images, or else the data set's first."""
    classes = SMALL_STEP["length"] * SMALL_STEP["ways"]
    images = SMALL_STEP["shots"] + SMALL_STEP["queries"]
    items = dataset.splits["test"].images
    shape = classes * images, *items.shape[1:]
    if dataset.kind == "images":
        items = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    else:
        items = np.resize(items[: shape[0]], shape)
    split = Split(items, (images,) * classes, tuple(map(str, range(classes))))
    return replace(dataset, splits=dict.fromkeys(dataset.splits, split))
