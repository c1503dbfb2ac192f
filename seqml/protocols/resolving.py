"""From settings as a user gives them to a checked config: which keys apply, and what their names mean."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BaseModel

from seqml.config.few_shot import CONV_KEYS, TRAINING_KEYS
from seqml.config.fields import suggestion
from seqml.config.keys import PARTS, dotted, flatten, option_key
from seqml.errors import InputError
from seqml.plugins.assets import Asset, FoundBy, Lookup, TooLarge, find_file, paths_in
from seqml.plugins.discovery import discover
from seqml.plugins.named import Plugins
from seqml.plugins.registry import BUILT_IN, find, name_of, options_class
from seqml.plugins.user_code import UserCode
from seqml.protocols.domains.settings import DomainsConfig
from seqml.protocols.staged import ProtocolConfig
from seqml.protocols.tasks.settings import NARROWER, MetaConfig, TasksConfig
from seqml.protocols.users.settings import UsersConfig

BUILT_IN_KEYS = {*DomainsConfig.keys({}), *MetaConfig.keys({})}
"""Those of the built-in protocols, without their parts' options."""


def config_class(flat: Mapping[str, Any]) -> type[ProtocolConfig]:
    """Return the class of these settings, whose protocol has its standard spelling."""
    match flat.get("protocol", "tasks"):
        case "tasks":
            return TasksConfig if flat.get("init") == "random" else MetaConfig
        case "domains":
            return DomainsConfig
    return UsersConfig


def resolve_cell(
    settings: Mapping[str, Any], lookup: Lookup | None = None
) -> tuple[ProtocolConfig, set[str]]:
    """Return the config that `settings` describe, and those of their keys that do not apply to it."""
    flat, lookup = flatten(settings), lookup or Lookup()
    if "seed" in flat:
        raise InputError("seed: a sweep lists its seeds under the top-level key `seeds`")
    codes: dict[str, UserCode] = {}
    for key in BUILT_IN:  # The protocol comes first.
        if key in flat and key in config_class(flat).model_fields:
            flat[key], code = _named(key, flat[key], lookup)
            codes |= {key: code} if code else {}
    kind, code = config_class(flat), UserCode.joined(codes.values())
    assets, spellings = _assets(kind, flat, code, lookup)
    sources = {key: part.digest for key, part in codes.items()}
    programs = {key: part.program(_modules(flat[key])) for key, part in codes.items()}
    config = kind.of(flat, Plugins(code, sources, assets, spellings, programs)).standardised()
    return config, flat.keys() - config.flat().keys()


def resolve(settings: Mapping[str, Any], lookup: Lookup | None = None) -> ProtocolConfig:
    """The config that `settings` describe; every key must apply to it."""
    try:
        config, unused = resolve_cell(settings, lookup)
    except InputError:
        # A misspelt key leaves its default in place, which may be the cause of the other complaint.
        flat = flatten(settings)
        for key in flat if config_class(flat) is not UsersConfig else ():
            if key != "seed" and key.partition(".")[0] not in PARTS and key not in _owners():
                raise unused_key(key) from None
        raise
    if unused:
        raise unused_key(min(unused), [config])
    return config


def unused_key(key: str, configs: Iterable[ProtocolConfig] = ()) -> InputError:
    """The error for a key that applies to none of `configs`."""
    owners = _owners()
    if key in owners:
        idle = ", but not with method untrained" if key in TRAINING_KEYS else ""
        return InputError(f"{key}: applies to no trial here; it is a setting of {owners[key]}{idle}")
    known = {*owners, *(name for config in configs for name in config.flat())}
    for part in PARTS:
        if f"{part}.{key}" in known:
            return InputError(f"{key}: unknown key. Did you mean '{part}.{key}'?")
    return InputError(f"{key}: unknown key.{suggestion(key, sorted(known))}")


def _named(key: str, given: Any, lookup: Lookup) -> tuple[Any, UserCode | None]:
    """The name, or for `augment` the names, in their standard spelling, and the user's code among them."""
    if key == "augment" and (given is None or given == "none"):
        return [], None
    resolved = []
    for entry in given if key == "augment" and isinstance(given, list | tuple) else [given]:
        if not (isinstance(entry, str) or callable(entry)):
            raise InputError(f"{key}: should be a name; got {entry!r:.80}")
        name = entry if isinstance(entry, str) else name_of(entry)
        resolved.append(find(key, name, lookup.folder, partial(lookup.once, discover)))
    names = [name for name, _ in resolved]
    return names if key == "augment" else names[0], UserCode.joined(code for _, code in resolved if code)


def _modules(names: str | list[str]) -> list[str]:
    return [name.partition(":")[0] for name in ([names] if isinstance(names, str) else names) if ":" in name]


def _assets(
    kind: type[ProtocolConfig], flat: Mapping[str, Any], code: UserCode | None, lookup: Lookup
) -> tuple[dict[str, Asset], dict[str, Any]]:
    """The files and folders that options of the type `Path` name, and how they were spelt."""
    assets, spellings = dict[str, Asset](), dict[str, Any]()
    for part in (part for part in kind.parts() if part in flat):
        for name, field in options_class(part, flat[part], code).model_fields.items():
            key = option_key(part, name)
            if lookup.stored is None and _hides_path(field.annotation):
                raise InputError(
                    f"{key}: a `Path` inside a dict, a model or a nested list cannot be sent with a trial. "
                    "Give the option the type `Path` or `list[Path]`, or use `str` for a plain spelling."
                )
            find = next((mark.find for mark in field.metadata if isinstance(mark, FoundBy)), find_file)
            paths = paths_in(key, flat.get(key, field.default)) if _is_path(field.annotation) else {}
            try:
                by_key = {at: lookup.asset(at, path, find) for at, path in paths.items()}
            except (ValueError, OSError, RuntimeError) as error:
                if key not in flat and not isinstance(error, TooLarge):
                    continue
                raise InputError(f"{key}: {error}") from None
            if any(by_key.values()):
                assets |= {at: asset for at, asset in by_key.items() if asset}
                spellings[key] = paths.get(key) or list(paths.values())
    return assets, spellings


def _is_path(annotation: Any) -> bool:
    return annotation is Path or any(map(_is_path, get_args(annotation)))


def _hides_path(annotation: Any, in_list: bool = False) -> bool:
    """Whether the type has a `Path` that is neither the option itself nor an item of its list."""
    origin = get_origin(annotation)
    is_list = origin in (list, tuple, Sequence, set, frozenset)
    if origin in (Union, UnionType, Annotated) or (is_list and not in_list):
        return any(_hides_path(argument, in_list or is_list) for argument in get_args(annotation))
    return annotation is not Path and _holds_path(annotation)


def _holds_path(annotation: Any, above: tuple[Any, ...] = ()) -> bool:
    """Whether the type has a `Path` at any depth, in the fields of classes too."""
    inner = list(get_args(annotation))
    if isinstance(annotation, type) and annotation not in above:
        if issubclass(annotation, BaseModel):
            inner += [field.annotation for field in annotation.model_fields.values()]
        else:
            inner += inspect.get_annotations(annotation).values()
    return annotation is Path or any(_holds_path(argument, (*above, annotation)) for argument in inner)


def _owners() -> dict[str, str]:
    """For every key that seqml knows, what it is a setting of."""
    tasks, meta, domains = (kind.keys({}) - CONV_KEYS for kind in (TasksConfig, MetaConfig, DomainsConfig))
    groups = {
        "protocol tasks": tasks,
        "protocol tasks with init meta": meta - tasks,
        "protocol domains": domains,
    }
    for part in PARTS:
        for name in BUILT_IN[part]:
            groups[f"{part} {name}"] = {
                dotted(f"{part}.{key}") for key in options_class(part, name).model_fields
            }
    groups["backbone conv"] = {"filters", "depth"}
    groups["protocol domains with backbone conv"] = {"trunk_norm"}
    for owner, key in NARROWER.items():
        groups = {name: keys - {key} for name, keys in groups.items()} | {owner: {key}}
    owners: dict[str, list[str]] = {}
    for owner, keys in groups.items():
        for key in keys:
            owners.setdefault(key, []).append(owner)
    return {key: ", ".join(names) for key, names in owners.items()}
