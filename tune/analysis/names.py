"""How tables and figures write the values of settings."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from tune.records.manifest import Manifest
from tune.records.wording import label, printable, show

_INLINE = re.compile(r"inline_([0-9a-f]{8}):(\w+)")
"""A class from a notebook or a script, whose module is named by a hash of its source."""


@dataclass(frozen=True)
class Names:
    given: Mapping[str, str] = field(default_factory=dict)
    """The sweep file's `names`."""
    classes: Mapping[str, str] = field(default_factory=dict)
    """The name of each class that has no module of its own."""

    @classmethod
    def of(cls, manifest: Manifest) -> Self:
        """Collect a sweep's names. Two definitions of one class keep their hashes, which tell them apart."""
        values = {value for cell in manifest.cells for value in cell.settings.values() if type(value) is str}
        inline = [match for value in values if (match := _INLINE.fullmatch(value))]
        times = Counter(match[2] for match in inline)
        classes = {m[0]: m[2] if times[m[2]] == 1 else f"{m[2]} ({m[1]})" for m in inline}
        return cls(manifest.names, classes)

    def value(self, value: Any) -> str:
        """Return the displayed name of a value or a variant. A list is named as a whole, or item by item."""
        text = show(value)
        if text not in self.given:
            if isinstance(value, list | tuple):
                return show([self.value(item) for item in value])
            text = self.classes.get(text, text)
        return printable(self.given.get(text, text))

    def within(self, text: str) -> str:
        """Name the values in a label that was written without the names."""
        return re.sub(r"(?:(?<==)|(?<= > ))[^ ]+", lambda match: self.value(match[0]), text)

    def label(self, variant: str | None, settings: Mapping[str, Any]) -> str:
        """Return what tells a cell from the others, such as "five-shot method=Ours"."""
        lists_last = sorted(settings.items(), key=lambda item: isinstance(item[1], list | tuple))
        named = {key: self.value(value) for key, value in lists_last if value is not None}
        return label(variant and self.value(variant), named)
