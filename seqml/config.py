"""A trial's settings: their defaults, which of them apply together, and the checks that need no data."""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, InstanceOf, model_validator

from seqml.data.dataset import Dataset
from seqml.data.names import sort_key
from seqml.errors import InputError
from seqml.fields import MOST_SIZE, Count, NonNegative, Positive, Settings, Size, suggestion, validate
from seqml.limits import check_sizes
from seqml.methods.base import MethodOptions
from seqml.methods.registry import BUILT_IN, find_method, method_class
from seqml.user_code import UserCode

Name = Annotated[
    str,
    Field(min_length=1),
    BeforeValidator(lambda value: os.fspath(value) if isinstance(value, os.PathLike) else value),
]
Side = Annotated[int, Field(ge=2, le=1024)]
Filters = Annotated[int, Field(ge=1, le=2**15)]
Depth = Annotated[int, Field(ge=1, le=10)]


class Common(Settings):
    ways: Annotated[int, Field(ge=2, le=MOST_SIZE)] = 5
    precision: Literal["fp32", "tf32", "bf16"] = "fp32"

    def __hash__(self) -> int:
        # A user's options may hold lists.
        return hash(json.dumps(self.flat(), sort_keys=True))

    def __eq__(self, other: object) -> bool:
        # Each import of a user's method has an Options class of its own.
        same_code = getattr(self, "code", None) == getattr(other, "code", None)
        return isinstance(other, Common) and same_code and self.flat() == other.flat()

    def flat(self) -> dict[str, Any]:
        """Every setting that applies, as JSON values under dotted keys."""
        values = self.model_dump(mode="json")
        return {"protocol": values.pop("protocol"), **values}

    def nested(self) -> dict[str, Any]:
        """The same, with the method as one mapping."""
        return self.flat()


def _check_side(image_size: int, depth: int, poolings: int) -> None:
    if image_size < 2**poolings:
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

    @property
    def datasets(self) -> tuple[str, ...]:
        return (self.dataset,)

    def rotates(self, dataset: Dataset) -> bool:
        return self.rotations

    @model_validator(mode="after")
    def _fits(self) -> Self:
        _check_side(self.image_size, self.depth, self.depth)
        return self


class MetaConfig(TasksConfig):
    """SeqFOMAML."""

    init: Literal["meta", "random"] = "meta"
    length: Size = 10
    objective: Literal["both", "final"] = "both"
    steps: Count = 10_000
    meta_batch: Size = 5
    lr: Positive = 1e-3


class DomainsConfig(Common):
    """`protocol: domains`, with Protonet's defaults."""

    protocol: Literal["domains"] = "domains"
    domains: Annotated[
        tuple[Name, ...],
        Field(min_length=1, max_length=10_000),
        BeforeValidator(lambda value: [value] if isinstance(value, str | os.PathLike) else value),
    ] = ("miniimagenet", "cifar-fs", "omniglot", "aircraft", "cub")
    learner: Literal["protonet", "anil"] = "protonet"
    shots: Size = 5
    queries: Size = 10
    image_size: Side = 84
    filters: Filters = 64
    depth: Depth = 4
    rotations: bool = True
    heads: Literal["per_domain", "shared"] = "per_domain"
    trunk_norm: Literal["none", "shared_bn"] = "none"
    bn_eval: Literal["running", "batch"] = "running"
    steps: Count = 8000
    meta_batch: Size = 3
    lr: Positive = 1e-3
    eval_tasks: Count = 750
    method: str = "sequential"
    options: MethodOptions = Field(default=MethodOptions(), exclude=True)
    code: InstanceOf[UserCode] | None = Field(default=None, exclude=True, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker can build a user's options only once it has their code.
        return _restore, (self.flat(), self.code)

    def rebuilt(self) -> "DomainsConfig":
        """The same settings, with new options whose classes are those of the method's present import."""
        return _restore(self.flat(), self.code)

    @property
    def datasets(self) -> tuple[str, ...]:
        return self.domains

    def rotates(self, dataset: Dataset) -> bool:
        """Among domains, only Omniglot gains rotated classes."""
        return self.rotations and dataset.published == "omniglot"

    def flat(self) -> dict[str, Any]:
        options = self.options.model_dump(mode="json")
        return super().flat() | {f"method.{key}": value for key, value in options.items()}

    def nested(self) -> dict[str, Any]:
        return super().flat() | {"method": {"name": self.method, **self.options.model_dump(mode="json")}}

    @model_validator(mode="after")
    def _fits(self) -> Self:
        _check_side(self.image_size, self.depth, self.depth + 1)
        return self


class AnilConfig(DomainsConfig):
    learner: Literal["protonet", "anil"] = "anil"
    queries: Size = 15
    filters: Filters = 48
    depth: Depth = 3
    bn_eval: Literal["running", "batch"] = "batch"
    inner_steps: Size = 5
    inner_lr: NonNegative = 0.01
    first_order: bool = False

    @model_validator(mode="after")
    def _has_no_running_statistics(self) -> Self:
        if self.bn_eval != "batch":
            raise ValueError("bn_eval: learner anil keeps no running statistics, so it takes only 'batch'")
        return self


Config = TasksConfig | DomainsConfig


def flatten(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Spell `method: {name: x, blocks: 8}` as `method: x` and `method.blocks: 8`."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        parts = {str(key): value}
        if key == "method" and isinstance(value, Mapping):
            parts = {f"method.{option}": setting for option, setting in value.items()}
        for part, setting in parts.items():
            part = "method" if part == "method.name" else part
            if part in flat:
                raise InputError(f"{part}: is given twice")
            flat[part] = setting
    return flat


def resolve_cell(settings: Mapping[str, Any], folder: Path | None = None) -> tuple[Config, set[str]]:
    """The config that `settings` describe, and those of their keys that do not apply to it.

    A user's method is looked for in `folder` first.
    """
    flat = flatten(settings)
    if "seed" in flat:
        raise InputError("seed: a sweep lists its seeds under the top-level key `seeds`")
    config = _without_options(flat)
    if isinstance(config, DomainsConfig):
        config = _with_options(config, flat, *find_method(config.method, folder))
        if not method_class(config.method, config.code).ordered:
            config = config.model_copy(update={"domains": tuple(sorted(config.domains, key=sort_key))})
    check_sizes(config)
    return config, flat.keys() - config.flat().keys()


def resolve(settings: Mapping[str, Any], folder: Path | None = None) -> Config:
    """The config that `settings` describe; every key must apply to it."""
    try:
        config, unused = resolve_cell(settings, folder)
    except InputError:
        # A misspelt key leaves its default in place, which may be the cause of the other complaint.
        for key in flatten(settings):
            if key != "seed" and not key.startswith("method.") and key not in _owners():
                raise unused_key(key) from None
        raise
    if unused:
        raise unused_key(min(unused), [config])
    return config


def changed(config: Config) -> dict[str, Any]:
    """The settings that differ from their defaults, and those that decide what the defaults are."""
    defaults = {name: field.default for name, field in type(config).model_fields.items()}
    if isinstance(config, DomainsConfig):
        kind = type(config.options)
        options = {
            name: field.get_default(call_default_factory=True) for name, field in kind.model_fields.items()
        }
        defaults |= {f"method.{name}": value for name, value in (options | kind.defaults(config)).items()}
    deciding = ("protocol", "init", "learner", "method")
    return {key: value for key, value in config.flat().items() if key in deciding or value != defaults[key]}


def unused_key(key: str, configs: Iterable[Config] = ()) -> InputError:
    """The error for a key that applies to none of `configs`."""
    owners = _owners()
    if key in owners:
        return InputError(f"{key}: applies to no trial here; it is a setting of {owners[key]}")
    known = {*owners, *(name for config in configs for name in config.flat())}
    if f"method.{key}" in known:
        return InputError(f"{key}: unknown key. Did you mean 'method.{key}'?")
    return InputError(f"{key}: unknown key.{suggestion(key, sorted(known))}")


def _without_options(flat: Mapping[str, Any]) -> Config:
    kind = _kind(flat)
    return validate(kind, {key: flat[key] for key in flat.keys() & _keys(kind)})


def _with_options(
    config: DomainsConfig, flat: Mapping[str, Any], name: str, code: UserCode | None
) -> DomainsConfig:
    method = method_class(name, code)
    given = {field: flat[key] for field in method.Options.model_fields if (key := f"method.{field}") in flat}
    options = validate(method.Options, method.Options.defaults(config) | given, "method.")
    options.check(config)
    return config.model_copy(update={"method": name, "options": options, "code": code})


def _restore(flat: Mapping[str, Any], code: UserCode | None) -> DomainsConfig:
    config = _without_options(flat)
    assert isinstance(config, DomainsConfig)
    return _with_options(config, flat, config.method, code)


def _kind(flat: Mapping[str, Any]) -> type[Config]:
    protocol = flat.get("protocol", "tasks")
    if protocol == "tasks":
        return TasksConfig if flat.get("init") == "random" else MetaConfig
    if protocol == "domains":
        return AnilConfig if flat.get("learner") == "anil" else DomainsConfig
    raise InputError(f"protocol: should be 'tasks' or 'domains'; got {protocol!r:.80}")


def _keys(kind: type[Config]) -> set[str]:
    return kind.model_fields.keys() - {"options", "code"}


def _owners() -> dict[str, str]:
    """For every key that seqml knows, what it is a setting of."""
    owners: dict[str, list[str]] = {}
    groups = {
        "protocol tasks": _keys(TasksConfig),
        "protocol tasks with init meta": _keys(MetaConfig) - _keys(TasksConfig),
        "protocol domains": _keys(DomainsConfig),
        "learner anil": _keys(AnilConfig) - _keys(DomainsConfig),
    }
    for name in BUILT_IN:
        groups[f"method {name}"] = {f"method.{option}" for option in method_class(name).Options.model_fields}
    for owner, keys in groups.items():
        for key in keys:
            owners.setdefault(key, []).append(owner)
    return {key: ", ".join(names) for key, names in owners.items()}
