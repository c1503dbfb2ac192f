"""The settings that networks, learners and methods read."""

import os
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, SkipValidation

from seqml.config.base import Config
from seqml.config.data_options import parse
from seqml.config.fields import MOST_SIZE, Count, Distinct, NonNegative, Options, Positive, Size, StrictCount
from seqml.config.keys import INNER_LOOP


def _as_list(value: Any) -> Any:
    if value is None or value == "none":
        return []
    return [value] if isinstance(value, str | os.PathLike) else value


Name = Annotated[
    str,
    Field(min_length=1),
    BeforeValidator(lambda value: os.fspath(value) if isinstance(value, os.PathLike) else value),
]
Names = Annotated[tuple[Name, ...], Field(max_length=10_000), BeforeValidator(_as_list)]
Ways = Annotated[int, Field(ge=2, le=MOST_SIZE)]
Side = Annotated[int, Field(ge=2, le=1024)]
Rotations = bool | Literal["train"]
Schedule = Literal["constant", "cosine", "step"]

CONV_KEYS = {"filters", "depth", "trunk_norm"}
"""They apply to `backbone: conv` alone."""
IMAGE_KEYS = {"image_size", "rotations", "augment"}
TRAINING_KEYS = {"steps", "domain_steps", "meta_batch", "lr", "schedule", "weight_decay", "augment"}
FINE_TUNING_LR = 1e-5
"""The default `lr` of a pretrained backbone that is not frozen. A trial's id holds it as if it were given."""


class NetworkConfig(Config):
    """A backbone, and the shape of the episodes that it trains on."""

    ways: Ways = 5
    precision: Literal["fp32", "tf32", "bf16"] = "fp32"
    backbone: str = "conv"
    inputs: Literal["images", "texts"] | Count = "images"
    """What the data holds, a number being the size of its vectors. It is set from the data."""
    shots: Size
    queries: Size = 10
    image_size: Side
    filters: Annotated[int, Field(ge=1, le=2**15)] = 64
    depth: Annotated[int, Field(ge=1, le=10)] = 4
    backbone_function: SkipValidation[Any] = Field(default=None, exclude=True, repr=False)
    """Stands in for the backbone's function: a stored model's earlier one, or a checking wrapper."""

    @classmethod
    def keys(cls, flat: Mapping[str, Any]) -> set[str]:
        keys = super().keys(flat) - ({"inputs"} if flat.get("inputs", "images") == "images" else IMAGE_KEYS)
        return keys if flat.get("backbone", "conv") == "conv" else keys - CONV_KEYS

    def with_options(self, part: str, options: Options, given: Mapping[str, Any]) -> Self:
        config = super().with_options(part, options, given)
        if config.fine_tunes and "lr" not in given:
            return config.model_copy(update={"lr": FINE_TUNING_LR})
        return config

    @property
    def fine_tunes(self) -> bool:
        """Whether `lr` moves the weights of a pretrained backbone, and not only adapters."""
        options = dict(self.part_options["backbone"])
        moves = self.backbone == "pretrained" and not self.freezes and "lr" in type(self).model_fields
        return moves and bool(options["train"] or not options["lora"])

    @property
    def freezes(self) -> bool:
        return bool(dict(self.part_options["backbone"]).get("frozen"))

    @property
    def draws_globally(self) -> bool:
        return super().draws_globally or self.backbone != "conv"

    def definition(self, part: str) -> Any:
        if part == "backbone" and self.backbone_function:
            return self.backbone_function
        return super().definition(part)


class LearningConfig(NetworkConfig):
    """What a learner and a method are given. It holds no key that only scoring needs."""

    domains: Annotated[Names, Field(min_length=1)] = (
        "miniimagenet",
        "cifar-fs",
        "omniglot",
        "aircraft",
        "cub",
    )
    learner: str = "protonet"
    shots: Size = 5
    image_size: Side = 84
    rotations: Rotations = True
    heads: Literal["per_domain", "shared", "none"] = "per_domain"
    trunk_norm: Literal["none", "shared_bn"] = "none"
    bn_eval: Literal["running", "batch", "support"] = "running"
    steps: Count = 8000
    domain_steps: Annotated[
        dict[Name, StrictCount], BeforeValidator(lambda given: {} if given is None else given)
    ] = Field(default={})
    boundaries: Literal["known", "hidden"] = "known"
    meta_batch: Size = 3
    lr: Positive = 1e-3
    schedule: Schedule = "constant"
    weight_decay: NonNegative = 0.0
    augment: Annotated[Names, Distinct] = ()
    method: str = "sequential"
    read_other: SkipValidation[Callable[[str], Any] | None] = Field(default=None, exclude=True, repr=False)
    """Gives any other setting, and so lets the protocol know that training may depend on it."""

    @classmethod
    def keys(cls, flat: Mapping[str, Any]) -> set[str]:
        return super().keys(flat) - (TRAINING_KEYS if flat.get("method") == "untrained" else set())

    @property
    def trains(self) -> bool:
        return self.method != "untrained"

    @property
    def freezes(self) -> bool:
        """An untrained backbone is as good as frozen, unless scoring takes each batch's statistics."""
        return super().freezes or (not self.trains and self.bn_eval == "running")

    def __getattr__(self, name: str) -> Any:
        if name in INNER_LOOP and "learner" in self.part_options:
            return getattr(self.part_options["learner"], name)
        if not name.startswith("_") and self.read_other:
            return self.read_other(name)
        return super().__getattr__(name)  # type: ignore[misc]

    @property
    def options(self) -> Any:
        """The method's."""
        return self.part_options["method"]

    def steps_of(self, domain: str) -> int:
        """In `domain_steps`, a plain name stands for the data set with any options, such as a slice."""
        if not self.domain_steps:
            return self.steps
        of_data_set = self.domain_steps.get(parse(domain)[0], self.steps)
        return self.domain_steps.get(domain, of_data_set)

    @property
    def lengths(self) -> list[int]:
        return [self.steps_of(domain) for domain in self.domains]

    @property
    def ordered(self) -> bool:
        """Whether the order of the domains applies."""
        return bool(self.definition("method").ordered)

    def scaled_rate(self, rate: float) -> float:
        """Adjust a rate that suits training from scratch, at an `lr` of 0.001, to that of fine-tuning."""
        return float(f"{rate * self.lr / 1e-3:g}") if self.fine_tunes else rate
