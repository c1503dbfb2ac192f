"""Where a faulty value was written: on which line of the sweep file, or in which override."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from seqml.config.keys import PARTS
from seqml.errors import InputError
from tune.records.errors import SweepError

Place = tuple[str, ...]
"""Where a value stands in a sweep file, such as ("variants", "small", "grid", "method.blocks")."""
UNNAMED = "The sweep file"
"""What messages call a text that was pasted or posted."""


class _Placed(InputError):
    place: Place


@contextmanager
def at(*place: str) -> Iterator[None]:
    """Locate the errors of a block.

    An error in here is about this place or, since messages begin with their key, about that key in it.
    """
    try:
        yield
    except (_Placed, SweepError):
        raise
    except InputError as error:
        placed = _Placed(str(error))
        key = re.split(r"[\s:]", str(error).removeprefix(".".join(place)).removeprefix("."))[0]
        placed.place = (*place, key) if key else place
        raise placed from None


@dataclass(frozen=True)
class Origin:
    name: str = ""
    root: Node | None = None
    """A Python mapping has none, and so no lines."""
    overrides: dict[Place, str] = field(default_factory=dict)
    """The argument that set each place."""

    @contextmanager
    def locating(self) -> Iterator[None]:
        try:
            with at():
                yield
        except _Placed as error:
            raise self.error(str(error), error.place) from None

    def error(self, message: str, place: Place) -> SweepError:
        name = ".".join(place)
        line, override = self._line(place), None
        for edited, argument in self.overrides.items():
            edited_name = ".".join(edited)
            # A part's options merge by key, so its name does not replace them.
            if name == edited_name or (name.startswith(f"{edited_name}.") and edited[-1] not in PARTS):
                line, override = None, argument
            elif edited_name.startswith(f"{name}.") and place[-1] not in PARTS:
                override = argument
        file = self.name.lower() if self.name == UNNAMED else self.name
        notes = [f"In {file}, line {line}"] if line else []
        notes += [f"In the override: {override}"] if override else []
        if not notes and len(place) > 1 and place[0] == "variants" and place[1] not in message:
            notes = [f"In the variant: {place[1]}"]
        return SweepError("\n".join([message, *notes]), line, override)

    def _line(self, place: Place) -> int | None:
        if not place:
            return None
        *section, key = place
        spellings = (f"{key}.name", f"learner.{key}", f"inner.{key}")
        matches = (_find(self.root, ".".join([*section, spelling])) for spelling in spellings)
        return next((line for left, line in matches if not left), _find(self.root, ".".join(place))[1])


def _find(node: Node | None, name: str, line: int | None = None) -> tuple[int, int | None]:
    """Return how much of a dotted name the file lacks, and the line of the last key of it that it has."""
    matches = [(len(name), line)]
    for key, value in node.value if isinstance(node, MappingNode) else ():
        if name and f"{name}.".startswith(f"{key.value}."):
            # A lone `lr:0.1` is text below its section's key, and is itself at fault.
            written = [key, value] if isinstance(value, ScalarNode) and value.value else [key]
            last_line = max(part.start_mark.line for part in written) + 1
            matches.append(_find(value, name[len(key.value) + 1 :], last_line))
    return min(reversed(matches), key=lambda match: match[0])  # a mapping's own keys follow the merged ones
