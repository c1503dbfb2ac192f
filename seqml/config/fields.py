"""Typed settings: their base class, their number types, and pydantic's errors in a user's words."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from seqml.config.keys import dotted
from seqml.errors import InputError

MOST_COUNT, MOST_SIZE = 10**9, 10**5

Count = Annotated[int, Field(ge=1, le=MOST_COUNT)]
"""How often something is done or drawn in a trial."""
StrictCount = Annotated[Count, Field(strict=True)]
"""One that refuses `true`, where it stands in a mapping or may be None."""
Size = Annotated[int, Field(ge=1, le=MOST_SIZE)]
"""How much goes into one step, episode or sequence."""
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]


def _distinct(values: Any) -> Any:
    for text, times in Counter(map(repr, values)).most_common(1):
        if times > 1:
            raise ValueError(f"lists {text} twice")
    return values


Distinct = AfterValidator(_distinct)


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, validate_default=True)

    @field_validator("*", mode="before")
    @classmethod
    def _true_is_no_number(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, bool) and cls.model_fields[str(info.field_name)].annotation in (int, float):
            raise ValueError("should be a number")
        return value


class Options(Settings):
    """A part's own settings: a method's field `x` is the key `method.x`."""

    @classmethod
    def defaults(cls, config: Any) -> dict[str, Any]:
        """Defaults that depend on the trial's other settings."""
        return {}

    def check(self, config: Any) -> None:
        """Raise InputError if these options do not suit the trial's other settings."""


class BackboneOptions(Options):
    frozen: bool = False
    lora: Annotated[int, Field(ge=1, le=2**13, strict=True)] | None = None
    train: Annotated[list[str], BeforeValidator(lambda x: [x] if isinstance(x, str) else x or [])] = []


S = TypeVar("S", bound=Settings)


def validate(kind: type[S], values: Mapping[str, Any], prefix: str = "") -> S:
    """Build `kind`, or raise an InputError that names the first bad key, under `prefix`."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        first = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        reason = first["msg"].removeprefix("Value error, ").removeprefix("Input ")
        if not first["loc"]:
            section = prefix.removesuffix(".")
            raise InputError(f"{section}: {reason}" if section else reason) from None
        key = dotted(f"{prefix}{first['loc'][0]}")
        if first["type"] == "extra_forbidden":
            raise InputError(
                f"{key}: unknown key. {choices(str(first['loc'][0]), kind.model_fields)}"
            ) from None
        if first["type"] == "missing":
            raise InputError(f"{key}: needs a value") from None
        reason = reason.split(", unable to parse")[0].split(", unable to interpret")[0]
        reason = f"{reason[0].lower()}{reason[1:]}".replace("a valid tuple", "a list")
        words = re.findall(r"'(.*?)'", reason) if first["type"] == "literal_error" else []
        hint = "".join(
            f". Did you mean {word!r}?" for word in get_close_matches(str(first["input"]), words, 1)
        )
        raise InputError(f"{key}: {reason}; got {first['input']!r:.80}{hint}") from None


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence to append to an error, which offers the known word nearest to `word`."""
    nearest = get_close_matches(word.lower(), list(known), n=1, cutoff=0)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def choices(word: str, valid: Iterable[str]) -> str:
    """The end of a message about a name that does not exist: the nearest that does, or else all of them."""
    names = list(valid)
    if nearest := get_close_matches(word, names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(names)}." if names else "There are none."
