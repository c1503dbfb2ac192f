"""A data set's options. A mapping gives them, and they travel in its name: `mine[split=10/5/5,bits=12]`."""

import json
import math
import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from seqml.errors import InputError
from seqml.fields import Count, NonNegative, Settings, validate


class DataOptions(Settings):
    split: Annotated[tuple[NonNegative, ...], Field(min_length=2, max_length=3)] | None = None
    """The classes of train, val and test, or of train and test, as counts or shares."""
    val: bool = True
    min_images: Count | None = None
    bits: Annotated[int, Field(ge=1, le=16)] | None = None
    label: Annotated[str, Field(pattern=r"^[^\[\],]+$")] | None = None
    """The column or array that holds the classes."""
    labels_per_split: bool = False
    """Whether one label means another class in each split, as when their numbers start again."""

    @property
    def parts(self) -> tuple[float, ...] | None:
        """`split` for all three."""
        return self.split and (self.split[0], *(self.split[1:-1] or [0.0]), self.split[-1])

    @model_validator(mode="after")
    def _divides(self) -> Self:
        if parts := self.parts:
            if not (parts[0] and parts[2]) or (parts[1] and not self.val):
                raise ValueError("split needs classes in train and test, and with `val: false` none in val")
            if any(part % 1 for part in parts) and not math.isclose(sum(parts), 1, abs_tol=0.011):
                raise ValueError(
                    f"split should be counts of classes, or shares that add up to 1, not {sum(parts):g}"
                )
        return self

    def __str__(self) -> str:
        def text(value: Any) -> str:
            if isinstance(value, tuple):
                return "/".join(f"{part:g}" for part in value)
            return str(value).lower() if isinstance(value, bool) else str(value)

        return ",".join(
            f"{key}={text(value)}" for key, value in self.model_dump(exclude_defaults=True).items()
        )


def spelt(given: Any, key: str) -> Any:
    """`given` with a name in place of each data set's mapping, at any depth."""
    if isinstance(given, list | tuple):
        return [spelt(each, key) for each in given]
    if not isinstance(given, Mapping):
        return given
    if "name" not in given:
        return {word: spelt(each, key) for word, each in given.items()}
    if not isinstance(given["name"], str | os.PathLike):
        raise InputError(f"{key}.name: should be one data set's name or path; got {given['name']!r:.80}")
    options = validate(DataOptions, {k: v for k, v in given.items() if k != "name"}, f"{key}.")
    return os.fspath(given["name"]) + (f"[{options}]" if str(options) else "")


def parse(name: str) -> tuple[str, DataOptions]:
    """The name or path itself, and the options."""
    if not (found := re.fullmatch(rf"(.+)\[((?:{'|'.join(DataOptions.model_fields)})=[^\[\]]*)\]", name)):
        return name, DataOptions()
    pairs = (pair.partition("=") for pair in found[2].split(","))
    given = {
        key.strip(): text.split("/") if key.strip() == "split" else text.strip() for key, _, text in pairs
    }
    return found[1], validate(DataOptions, given, f"{found[1]}: ")


def advice(name: str, option: str) -> str:
    """How to add an option, in a form that a sweep file and the command line both take."""
    base, options = parse(name)
    given = options.model_dump(mode="json", exclude_defaults=True)
    others = [
        f"{key}: {json.dumps(value)}" for key, value in given.items() if not option.startswith(f"{key}:")
    ]
    own = base if re.fullmatch(r"[\w./~-]*[a-z][\w./~-]*", base) else json.dumps(base, ensure_ascii=False)
    return "{" + ", ".join([f"name: {own}", *others, option]) + "}"
