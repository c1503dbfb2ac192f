"""A trial's settings, and their defaults."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, SkipValidation, model_validator

from seqml.config.fields import (
    MOST_SIZE,
    Count,
    Distinct,
    NonNegative,
    Options,
    Positive,
    Settings,
    Size,
    validate,
)
from seqml.config.keys import INNER_LOOP, PARTS, dotted
from seqml.data.dataset import Dataset
from seqml.errors import InputError
from seqml.plugins.assets import Asset, paths_in
from seqml.plugins.registry import definition, options_class
from seqml.plugins.user_code import Program, UserCode
from seqml.runtime.loaded import Loaded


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
Filters = Annotated[int, Field(ge=1, le=2**15)]
Depth = Annotated[int, Field(ge=1, le=10)]
Schedule = Literal["constant", "cosine", "step"]

CONV_KEYS = {"filters", "depth", "trunk_norm"}
"""They apply to `backbone: conv` alone."""
ADDED = {
    **{"backbone": "conv", "augment": [], "schedule": "constant", "weight_decay": 0.0},
    **{"unseen": [], "forward": False, "score_every": 1},
}
"""The keys that the first release lacked, each with the value that it ran as. `added` gives the rest."""
SHAPE = {"ways": "eval_ways", "shots": "eval_shots", "queries": "eval_queries"}
"""The keys of a training episode's shape, and those of an evaluation episode's, which default to them."""
FINE_TUNING_LR = 1e-5
"""The default `lr` of a pretrained backbone that is not frozen. A trial's id holds it as if it were given."""


@dataclass(frozen=True)
class Supplied:
    """What the settings name outside seqml, as it stood when they were resolved."""

    code: UserCode | None = None
    sources: Mapping[str, str] = field(default_factory=dict)
    """For each key that names a user's code, the hash of that code."""
    assets: Mapping[str, Asset] = field(default_factory=dict)
    """For each key that names a file, that file."""
    spellings: Mapping[str, Any] = field(default_factory=dict)
    """How the settings gave each of those."""
    programs: Mapping[str, Program] = field(default_factory=dict)
    """For each key of `sources`, what its code does."""
    loaded: Loaded | None = None
    """What a user's backbone loads by itself, once `with_loaded` has built it."""

    def files(self, attribute: str) -> dict[str, Any]:
        """Those keys, with the `path` or the `digest` of each file in place of its spelling."""
        found = {}
        for key, spelling in self.spellings.items():
            own = [
                getattr(self.assets.get(at), attribute, path) for at, path in paths_in(key, spelling).items()
            ]
            found[key] = own if isinstance(spelling, list) else own[0]
        return found


class Common(Settings):
    ways: Ways = 5
    precision: Literal["fp32", "tf32", "bf16"] = "fp32"
    backbone: str = "conv"
    part_options: SkipValidation[Mapping[str, Options]] = Field(default={}, exclude=True)
    supplied: SkipValidation[Any] = Field(default=Supplied(), exclude=True, repr=False)
    backbone_function: SkipValidation[Any] = Field(default=None, exclude=True, repr=False)
    """Stands in for the backbone's function: a stored model's earlier one, or a checking wrapper."""

    @classmethod
    def of(cls, flat: Mapping[str, Any], supplied: Supplied) -> Self:
        """From settings whose names have their standard spelling, and whose code and files are found."""
        values = cls.defaults(flat, supplied.code) | {key: flat[key] for key in cls.keys(flat) & flat.keys()}
        shape = {own: values.get(key, cls.model_fields[key].default) for key, own in SHAPE.items()}
        config = validate(cls, shape | values | {"supplied": supplied})
        given = {**flat, **supplied.files("path")}
        options = {}
        for part in config.parts:
            kind = options_class(part, getattr(config, part), supplied.code)
            own = {
                name: given[key] for name in kind.model_fields if (key := dotted(f"{part}.{name}")) in given
            }
            options[part] = validate(kind, kind.defaults(config) | own, f"{part}.")
            config = config.model_copy(update={"part_options": options})
            if config.fine_tunes and "lr" not in values:
                config = config.model_copy(update={"lr": FINE_TUNING_LR})
            options[part].check(config)
        return config

    @classmethod
    def keys(cls, flat: Mapping[str, Any]) -> set[str]:
        """Those that apply beside the parts' options."""
        unused = set() if flat.get("backbone", "conv") == "conv" else CONV_KEYS
        return cls.model_fields.keys() - {"part_options", "supplied", "backbone_function"} - unused

    @classmethod
    def defaults(cls, flat: Mapping[str, Any], code: UserCode | None) -> dict[str, Any]:
        """Those that the learner changes."""
        if "learner" not in cls.model_fields:
            return {}
        own = definition("learner", flat.get("learner", "protonet"), code).defaults
        return {key: value for key, value in own.items() if key in cls.keys(flat)}

    @property
    def parts(self) -> list[str]:
        return [part for part in PARTS if part in type(self).model_fields]

    @property
    def code(self) -> UserCode | None:
        code: UserCode | None = self.supplied.code
        return code

    @property
    def fine_tunes(self) -> bool:
        """Whether `lr` moves the weights of a pretrained backbone."""
        trains = "lr" in type(self).model_fields
        return trains and self.backbone == "pretrained" and not dict(self.part_options["backbone"])["frozen"]

    @property
    def draws_globally(self) -> bool:
        """Whether anything in it may draw from the global generators, as dropout does."""
        return bool(self.code) or self.backbone != "conv"

    @property
    def steps_draw_globally(self) -> bool:
        """The same, leaving the method aside."""
        return bool(self.supplied.sources.keys() - {"method"}) or self.backbone != "conv"

    def definition(self, part: str) -> Any:
        """The part's class or function."""
        if part == "backbone" and self.backbone_function:
            return self.backbone_function
        return definition(part, getattr(self, part), self.code)

    def __hash__(self) -> int:
        # A user's options may hold lists.
        return hash(json.dumps(self.flat(), sort_keys=True))

    def __eq__(self, other: object) -> bool:
        # Each import of a user's code has an Options class of its own.
        return isinstance(other, Common) and self.supplied == other.supplied and self.flat() == other.flat()

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker can build a user's options only once it has their code and files.
        return type(self).of, (self.flat(), self.supplied)

    def rebuilt(self) -> Self:
        """The same settings, with new options whose classes are those of the code's present import."""
        return self.of(self.flat(), self.supplied)

    def flat(self) -> dict[str, Any]:
        """Every setting that applies, as JSON values under dotted keys."""
        values = self.model_dump(mode="json", exclude=None if self.backbone == "conv" else CONV_KEYS)
        flat = {"protocol": values.pop("protocol"), **values}
        for part, options in self.part_options.items():
            if vars(options):
                flat |= {dotted(f"{part}.{k}"): v for k, v in options.model_dump(mode="json").items()}
        return flat | dict(self.supplied.spellings)

    def nested(self) -> dict[str, Any]:
        """The same, with the method as one mapping."""
        flat = self.flat()
        options = {k.removeprefix("method."): flat.pop(k) for k in list(flat) if k.startswith("method.")}
        return flat | {"method": {"name": flat["method"], **options}} if "method" in flat else flat

    def changed(self) -> dict[str, Any]:
        """The settings that differ from their defaults, and those that decide what the defaults are.

        For `lr` that is always the default of training from scratch, which stored trials' ids leave out.
        """
        flat = self.flat()
        defaults = {name: own.default for name, own in type(self).model_fields.items()}
        defaults |= added(flat) | self.defaults(flat, self.code)
        for part, options in self.part_options.items():
            kind = type(options)
            own = {
                name: each.get_default(call_default_factory=True) for name, each in kind.model_fields.items()
            }
            defaults |= {
                dotted(f"{part}.{name}"): value for name, value in (own | kind.defaults(self)).items()
            }
        deciding = ("protocol", "init", "learner", "method")
        return {key: value for key, value in flat.items() if key in deciding or value != defaults[key]}

    def shape(self, split: str) -> dict[str, int]:
        """The ways, shots and queries of a split's episodes."""
        return {key: getattr(self, key if split == "train" else own) for key, own in SHAPE.items()}

    def _check_side(self, image_size: int, depth: int, poolings: int) -> None:
        if self.backbone == "conv" and image_size < 2**poolings:
            raise ValueError(
                f"image_size: {image_size} is too small for depth {depth}, whose {poolings} poolings need "
                f"{2**poolings} pixels or more"
            )


class TasksConfig(Common):
    """`protocol: tasks` with `init: random`: the network and its evaluation, without meta-training."""

    protocol: Literal["tasks"] = "tasks"
    init: Literal["meta", "random"] = "random"
    dataset: Name = "omniglot"
    shots: Size = 10
    queries: Size = 10
    image_size: Side = 28
    filters: Filters = 64
    depth: Depth = 4
    rotations: bool = False
    inner_steps: Size = 5
    inner_lr: NonNegative = 0.01
    disjoint_classes: bool = False
    eval_length: Size = 100
    eval_runs: Count = 20
    eval_ways: Ways
    eval_shots: Size
    eval_queries: Size

    @property
    def datasets(self) -> tuple[str, ...]:
        return (self.dataset,)

    @property
    def ordered(self) -> bool:
        return True

    def rotates(self, dataset: Dataset) -> bool:
        return self.rotations

    @model_validator(mode="after")
    def _fits(self) -> Self:
        self._check_side(self.image_size, self.depth, self.depth)
        if self.eval_ways != self.ways:
            raise ValueError(f"eval_ways: the last layer has {self.ways} ways, so it must equal `ways`")
        return self


class MetaConfig(TasksConfig):
    """SeqFOMAML."""

    init: Literal["meta", "random"] = "meta"
    length: Size = 10
    objective: Literal["both", "final"] = "both"
    steps: Count = 10_000
    meta_batch: Size = 5
    lr: Positive = 1e-3
    schedule: Schedule = "constant"
    weight_decay: NonNegative = 0.0
    augment: Annotated[Names, Distinct] = ()


class DomainsConfig(Common):
    """`protocol: domains`. A learner may change these defaults."""

    protocol: Literal["domains"] = "domains"
    domains: Annotated[Names, Field(min_length=1)] = (
        "miniimagenet",
        "cifar-fs",
        "omniglot",
        "aircraft",
        "cub",
    )
    unseen: Annotated[Names, Distinct] = ()
    forward: bool = False
    score_every: Size = 1
    learner: str = "protonet"
    shots: Size = 5
    queries: Size = 10
    image_size: Side = 84
    filters: Filters = 64
    depth: Depth = 4
    rotations: bool = True
    heads: Literal["per_domain", "shared", "none"] = "per_domain"
    trunk_norm: Literal["none", "shared_bn"] = "none"
    bn_eval: Literal["running", "batch"] = "running"
    steps: Count = 8000
    meta_batch: Size = 3
    lr: Positive = 1e-3
    schedule: Schedule = "constant"
    weight_decay: NonNegative = 0.0
    augment: Annotated[Names, Distinct] = ()
    eval_tasks: Count = 750
    eval_ways: Ways
    eval_shots: Size
    eval_queries: Size
    method: str = "sequential"

    def __getattr__(self, name: str) -> Any:
        if name in INNER_LOOP and "learner" in self.part_options:
            return getattr(self.part_options["learner"], name)
        return super().__getattr__(name)  # type: ignore[misc]

    @property
    def options(self) -> Any:
        """The method's."""
        return self.part_options["method"]

    @property
    def datasets(self) -> tuple[str, ...]:
        return self.domains + self.unseen

    @property
    def ordered(self) -> bool:
        """Whether the order of the domains applies."""
        return bool(self.definition("method").ordered)

    def scaled_rate(self, rate: float) -> float:
        """Adjust a rate that suits training from scratch, at an `lr` of 0.001, to that of fine-tuning."""
        return float(f"{rate * self.lr / 1e-3:g}") if self.fine_tunes else rate

    def rotates(self, dataset: Dataset) -> bool:
        """Among domains, only Omniglot gains rotated classes."""
        return self.rotations and dataset.published == "omniglot"

    @model_validator(mode="after")
    def _fits(self) -> Self:
        self._check_side(self.image_size, self.depth, self.depth + (self.heads != "none"))
        if self.eval_ways != self.ways and self.definition("learner").fixed_ways:
            raise ValueError(
                f"eval_ways: the last layer of {self.learner} has {self.ways} ways, so it must equal `ways`"
            )
        return self


Config = TasksConfig | DomainsConfig


def config_class(flat: Mapping[str, Any]) -> type[Config]:
    protocol = flat.get("protocol", "tasks")
    if protocol == "tasks":
        return TasksConfig if flat.get("init") == "random" else MetaConfig
    if protocol == "domains":
        return DomainsConfig
    raise InputError(f"protocol: should be 'tasks' or 'domains'; got {protocol!r:.80}")


def added(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Every key that the first release lacked, with its default beside these settings."""
    return ADDED | {own: settings[key] for key, own in SHAPE.items() if key in settings}


def with_added(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Stored settings, with the keys that seqml has gained since."""
    fields = config_class(settings).model_fields
    return {
        **settings,
        **{key: value for key, value in added(settings).items() if key in fields and key not in settings},
    }
