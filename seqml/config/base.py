"""A trial's settings, whatever its protocol: its own keys, and the options of the parts that they name."""

import json
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from pydantic import Field, SkipValidation

from seqml.config.fields import Options, Settings, validate
from seqml.config.keys import PARTS, option_key


class Config(Settings):
    DECIDING: ClassVar[tuple[str, ...]] = ("protocol",)
    """The keys that decide what the others' defaults are."""

    protocol: str
    part_options: SkipValidation[Mapping[str, Options]] = Field(default={}, exclude=True)
    plugins: SkipValidation[Any] = Field(exclude=True, repr=False)
    """The `Plugins` that find its parts' classes, and know the user's code and files."""

    @classmethod
    def of(cls, flat: Mapping[str, Any], plugins: Any) -> Self:
        """Check settings whose names have their standard spelling, and whose code and files are found."""
        values = cls.defaults(flat, plugins) | {key: flat[key] for key in cls.keys(flat) & flat.keys()}
        config = validate(cls, values | {"plugins": plugins})
        given = {**flat, **plugins.files("path")}
        for part in cls.parts():
            kind = plugins.options_class(part, getattr(config, part))
            keys = {name: option_key(part, name) for name in kind.model_fields}
            named = {name: given[key] for name, key in keys.items() if key in given}
            options = validate(kind, kind.defaults(config) | named, option_key(part, ""))
            config = config.with_options(part, options, flat)
            options.check(config)
        return config

    @classmethod
    def keys(cls, flat: Mapping[str, Any]) -> set[str]:
        """Return the keys that apply beside the parts' options."""
        return {key for key, field in cls.model_fields.items() if not field.exclude}

    @classmethod
    def defaults(cls, flat: Mapping[str, Any], plugins: Any) -> dict[str, Any]:
        """Return the defaults that depend on other settings."""
        return {}

    @classmethod
    def parts(cls) -> list[str]:
        """Return the keys that name something with options."""
        return [part for part in PARTS if part in cls.model_fields]

    def with_options(self, part: str, options: Options, given: Mapping[str, Any]) -> Self:
        """Add a part's options, which may change the default of a key that was not given."""
        return self.model_copy(update={"part_options": {**self.part_options, part: options}})

    @property
    def code(self) -> Any:
        """The user's code, if the settings name any."""
        return self.plugins.code

    @property
    def draws_globally(self) -> bool:
        """Whether anything in the trial may draw from the global generators, as dropout does."""
        return bool(self.code)

    def definition(self, part: str) -> Any:
        """Return the part's class or function."""
        return self.plugins.definition(part, getattr(self, part))

    def __hash__(self) -> int:
        # A user's options may hold lists.
        return hash(json.dumps(self.flat(), sort_keys=True))

    def __eq__(self, other: object) -> bool:
        # Each import of a user's code has an Options class of its own.
        return isinstance(other, Config) and self.plugins == other.plugins and self.flat() == other.flat()

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker can build a user's options only once it has their code and files.
        return type(self).of, (self.flat(), self.plugins)

    def rebuilt(self) -> Self:
        """Return the same settings, with new options whose classes are those of the code's present import."""
        return self.of(self.flat(), self.plugins)

    def flat(self) -> dict[str, Any]:
        """Return every setting that applies, as JSON values under dotted keys."""
        values = self.model_dump(mode="json")
        keys = self.keys(values)
        flat = {key: value for key, value in values.items() if key in keys}
        for part, options in self.part_options.items():
            if vars(options):
                flat |= {option_key(part, k): v for k, v in options.model_dump(mode="json").items()}
        return flat | dict(self.plugins.spellings)

    def nested(self) -> dict[str, Any]:
        """Return the same, with the method as one mapping."""
        flat = self.flat()
        options = {k.removeprefix("method."): flat.pop(k) for k in list(flat) if k.startswith("method.")}
        return flat | {"method": {"name": flat["method"], **options}} if "method" in flat else flat

    def changed(self) -> dict[str, Any]:
        """Return the settings that differ from their defaults, and those that decide the defaults."""
        flat, defaults = self.flat(), {}
        for name, field in type(self).model_fields.items():
            defaults[name] = list(field.default) if isinstance(field.default, tuple) else field.default
        defaults |= self.defaults(flat, self.plugins)
        for part, options in self.part_options.items():
            fields = type(options).model_fields
            of_part = {name: field.get_default(call_default_factory=True) for name, field in fields.items()}
            of_part |= options.defaults(self)
            defaults |= {option_key(part, name): value for name, value in of_part.items()}
        return {key: value for key, value in flat.items() if key in self.DECIDING or value != defaults[key]}
