"""Names for a sweep's data sets and files that hold on any machine.

A trial's id hashes their content and never their paths, so a record with these names is the same trial's.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from seqml.config.data_options import parse
from seqml.plugins.assets import paths_in

MESSAGES = ("error", "traceback", "cautions", "skipped")
"""The keys of a record whose text may name any file."""
_FOLDERS = re.compile(r"""(?<=["'])/[^"'\n]*/|(?<![\w./:])~?/\S*/""")


class Input(NamedTuple):
    spelling: str
    digest: str | None
    is_data: bool


def inputs(settings: Mapping[str, Any], provenance: Mapping[str, Any]) -> Iterator[Input]:
    """Yield the data sets and files that a result was made from, as these flat settings spell them."""
    names = (paths_in(key, settings.get(key)).values() for key in ("dataset", "domains", "unseen"))
    distinct = dict.fromkeys(name for of_key in names for name in of_key)
    for name, fingerprint in zip(distinct, provenance.get("data", {}).values(), strict=False):
        yield Input(parse(name)[0], fingerprint, is_data=True)
    for place, digest in provenance.get("assets", {}).items():
        key = place.partition("[")[0]
        if spelling := paths_in(key, settings.get(key)).get(place):
            yield Input(spelling, digest, is_data=False)


class Renaming:
    """Gives each path its last part as a name, or as many parts as tell it from other content.

    A file within one of the sweeps' `homes` keeps its place there, since a default in code may spell that.
    """

    def __init__(self, every: set[Input], homes: Sequence[Path]) -> None:
        digests: dict[str, set[str]] = {}
        for spelling, digest, _ in every:
            digests.setdefault(spelling, set()).update(filter(None, [digest]))
        data = {spelling for spelling, _, is_data in every if is_data}
        self.names: dict[str, str] = {}
        for spelling, own in digests.items():
            path = PurePath(spelling)
            within = next((path.relative_to(home) for home in homes if path.is_relative_to(home)), path)
            if spelling in data or _parts(str(within)) != within.parts:
                rivals = [other for other in digests if other != spelling and own.isdisjoint(digests[other])]
                self.names[spelling] = _tail(spelling, rivals)
            else:
                self.names[spelling] = spelling if within == path else str(within)
        spellings = "|".join(map(re.escape, sorted(self.names, key=len, reverse=True))) or "(?!)"
        self._spelling = re.compile(rf"(?<![\w/~-])(?:{spellings})(?![\w/-]|\.\w)")

    def apply(self, value: Any, *, message: bool = False) -> Any:
        """Return a record with the new names, in its keys too. A message also loses all other folders."""
        if isinstance(value, dict):
            return {self.apply(k): self.apply(item, message=k in MESSAGES) for k, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.apply(item, message=message) for item in value]
        if not isinstance(value, str):
            return value
        renamed = self._spelling.sub(lambda match: self.names[match[0]], value)
        return _FOLDERS.sub("", renamed) if message else renamed


def _tail(spelling: str, rivals: list[str]) -> str:
    parts, size = _parts(spelling), 1
    while size < len(parts) and any(_parts(rival)[-size:] == parts[-size:] for rival in rivals):
        size += 1
    return "/".join(parts[-size:]) or "data"


def _parts(spelling: str) -> tuple[str, ...]:
    """Return the folders and the name of a path, without the home folder and whatever leads upwards."""
    path = PurePath(spelling)
    if path.is_relative_to(Path.home()):
        path = path.relative_to(Path.home())
    return tuple(part for part in path.parts if part not in (path.anchor, "..", "~"))
