"""A data set's options. A mapping gives them, and they travel in its name: `mine[split=10/5/5,bits=12]`."""

import json
import math
import os
import re
from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from seqml.config.fields import Count, NonNegative, Settings, validate
from seqml.errors import InputError

MOST_SLICES, MOST_NAMES = 1000, 50_000


def _slice(given: Any) -> Any:
    text = "/".join(map(str, given)) if isinstance(given, list | tuple) else str(given)
    match = re.fullmatch(r"(\d{1,9}) */ *(\d{1,9})", text)
    if not (match and 1 <= int(match[1]) <= int(match[2]) <= MOST_SLICES):
        raise ValueError(f"should be such as 2/4, for the second of four slices, of {MOST_SLICES:,} at most")
    return match.groups()


def _patterns(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


def _pattern(given: str) -> str:
    if not re.fullmatch(r"[^\[\],/]+", given):
        raise ValueError("should be the name of a file or folder, without its path. It may hold * and ?")
    return given


Pattern = Annotated[str, AfterValidator(_pattern)]


class _Slices(Settings):
    slices: Annotated[int, Field(ge=1, le=MOST_SLICES)]


class DataOptions(Settings):
    split: Annotated[tuple[NonNegative, ...], Field(min_length=2, max_length=3)] | None = None
    """The classes of train, val and test, or of train and test, as counts or shares."""
    val: bool = True
    min_images: Count | None = None
    bits: Annotated[int, Field(ge=1, le=16)] | None = None
    label: Annotated[str, Field(pattern=r"^[^\[\],]+$")] | None = None
    """The column or array that holds the classes."""
    input: Annotated[str, Field(pattern=r"^[^\[\],]+$")] | None = None
    """The column or array that holds the images, vectors or texts."""
    labels_per_split: bool = False
    """Whether one label means another class in each split, as when their numbers start again."""
    ignore: Annotated[tuple[Pattern, ...], BeforeValidator(_patterns)] = ()
    """The names of lists and tables to pass over, or of their folders."""
    slice: Annotated[tuple[int, int], BeforeValidator(_slice)] | None = None
    """Which of how many equal parts of each split's classes, from 1."""

    @property
    def parts(self) -> tuple[float, ...] | None:
        """`split` for all three."""
        return self.split and (self.split[0], *(self.split[1:-1] or [0.0]), self.split[-1])

    @model_validator(mode="after")
    def _divides(self) -> Self:
        if parts := self.parts:
            if not parts[2] or (parts[1] and not self.val):
                raise ValueError("split needs classes in test, and with `val: false` none in val")
            if any(part % 1 for part in parts) and not math.isclose(sum(parts), 1, abs_tol=0.011):
                raise ValueError(
                    f"split should be counts of classes, or shares that add up to 1, not {sum(parts):g}"
                )
        return self

    def __str__(self) -> str:
        def text(value: Any) -> str:
            if isinstance(value, tuple):
                return "/".join(part if isinstance(part, str) else f"{part:g}" for part in value)
            return str(value).lower() if isinstance(value, bool) else str(value)

        return ",".join(
            f"{key}={text(value)}" for key, value in self.model_dump(exclude_defaults=True).items()
        )


def format_names(given: Any, key: str) -> Any:
    """`given` with a name in place of each data set's mapping, at any depth. `slices` gives several names."""
    made = 0

    def visit(item: Any) -> Any:
        nonlocal made
        if isinstance(item, list | tuple):
            items: list[Any] = []
            for entry in item:
                several = isinstance(entry, Mapping) and "slices" in entry
                items += visit(entry) if several else [visit(entry)]
            return items
        if not isinstance(item, Mapping):
            return item
        if "name" not in item:
            return {word: visit(value) for word, value in item.items()}
        names = _names(item, key)
        if (made := made + len(names)) > MOST_NAMES:
            raise InputError(f"{key}: names more than {MOST_NAMES:,} data sets, which is the limit")
        return names if "slices" in item else names[0]

    return visit(given)


def _names(given: Mapping[str, Any], key: str) -> list[str]:
    if not isinstance(given["name"], str | os.PathLike):
        raise InputError(f"{key}.name: should be one data set's name or path; got {given['name']!r:.80}")
    base = os.fspath(given["name"])
    others = {k: v for k, v in given.items() if k not in ("name", "slices")}
    options = validate(DataOptions, others, f"{key}.")
    if "slices" not in given:
        return [_joined(base, options)]
    if options.slice or key.endswith("dataset"):
        raise InputError(f"{key}.slices: stands for a list of domains. For one of them, give `slice` alone.")
    count = validate(_Slices, {"slices": given["slices"]}, f"{key}.").slices
    return [_joined(base, options.model_copy(update={"slice": (n + 1, count)})) for n in range(count)]


def _joined(base: str, options: DataOptions) -> str:
    return f"{base}[{text}]" if (text := str(options)) else base


def unsliced(name: str) -> str:
    """The name of the data set that this is a slice of, or else the name as it is."""
    base, options = parse(name)
    return _joined(base, options.model_copy(update={"slice": None})) if options.slice else name


def short_name(name: str, fit: Callable[[str], str] = str) -> str:
    """For a figure: without its folders, and with its slice as in `cub (2/4)`, which `fit` leaves whole."""
    base, others = parse(unsliced(name))
    part = parse(name)[1].slice
    return fit(_joined(PurePath(base).name, others)) + (f" ({part[0]}/{part[1]})" if part else "")


def parse(name: str) -> tuple[str, DataOptions]:
    """The name or path itself, and the options."""
    if not (match := re.fullmatch(rf"(.+)\[((?:{'|'.join(DataOptions.model_fields)})=[^\[\]]*)\]", name)):
        return name, DataOptions()
    pairs = (pair.partition("=") for pair in match[2].split(","))
    given = {
        key.strip(): text.split("/") if key.strip() in ("split", "ignore") else text.strip()
        for key, _, text in pairs
    }
    return match[1], validate(DataOptions, given, f"{match[1]}: ")


def advice(name: str, **changes: Any) -> str:
    """The data set with these options too, in a form that a sweep file and the command line both take."""

    def text(value: Any) -> str:
        plain = isinstance(value, str) and re.fullmatch(r"[\w./~-]*[a-z][\w./~-]*", value)
        return (
            value
            if plain and value not in ("true", "false", "null")
            else json.dumps(value, ensure_ascii=False)
        )

    base, options = parse(name)
    given = {"name": base} | options.model_dump(mode="json", exclude_defaults=True) | changes
    return "{" + ", ".join(f"{key}: {text(value)}" for key, value in given.items()) + "}"
