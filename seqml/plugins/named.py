"""What a trial's settings name: the classes of its parts, and the user's code and files."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from seqml.config.fields import Options
from seqml.plugins import registry
from seqml.plugins.assets import Asset, paths_in
from seqml.plugins.user_code import Program, UserCode


@dataclass(frozen=True)
class Plugins:
    """The code and the files are as they stood when the settings were resolved."""

    code: UserCode | None = None
    sources: Mapping[str, str] = field(default_factory=dict)
    """For each key that names a user's code, the hash of that code."""
    assets: Mapping[str, Asset] = field(default_factory=dict)
    """For each key that names a file, that file."""
    spellings: Mapping[str, Any] = field(default_factory=dict)
    """How the settings gave each of those."""
    programs: Mapping[str, Program] = field(default_factory=dict)
    """For each key of `sources`, what its code does."""
    loaded: Any = None
    """What a user's backbone loads by itself, once `with_loaded` has built it."""

    def definition(self, kind: str, name: str) -> Any:
        return registry.definition(kind, name, self.code)

    def options_class(self, kind: str, name: str) -> type[Options]:
        return registry.options_class(kind, name, self.code)

    def files(self, attribute: str) -> dict[str, Any]:
        """Return the keys that name files, with each file's `path` or `digest` in place of its spelling."""
        found = {}
        for key, spelling in self.spellings.items():
            own = [
                getattr(self.assets.get(at), attribute, path) for at, path in paths_in(key, spelling).items()
            ]
            found[key] = own if isinstance(spelling, list) else own[0]
        return found
