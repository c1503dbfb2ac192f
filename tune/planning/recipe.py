"""A cell's settings as the sweep file gives them, before defaults are filled in."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from seqml.config.keys import PARTS
from seqml.errors import InputError
from seqml.plugins.assets import Lookup
from seqml.protocols.resolving import resolve, resolve_cell
from seqml.protocols.staged import ProtocolConfig

SWITCHES = ("protocol", "init", *PARTS)
"""The keys that decide which other keys apply."""


@dataclass(frozen=True)
class Recipe:
    settings: dict[str, Any]
    factors: dict[str, float]
    """What a variant's `{times: 0.5}` multiplies a setting, or else its default, by."""
    lookup: Lookup
    vet: Callable[[dict[str, Any]], None] | None = None

    def config(self, point: dict[str, Any]) -> tuple[ProtocolConfig, set[str]]:
        """Return the config with a search's point laid over it, and the keys that do not apply to it."""
        settings = self._with(point)
        config, dropped = resolve_cell(settings, self.lookup)
        if not self.factors:
            return config, dropped
        flat = config.flat()
        scaled = {key: _scale(key, flat[key], by) for key, by in self.factors.items() if key in flat}
        dropped |= self.factors.keys() - scaled.keys()
        return resolve_cell(settings | scaled, self.lookup)[0], dropped

    def shortened(self, point: dict[str, Any], steps: int) -> ProtocolConfig:
        """Return the point's config on a rung of so many steps."""
        factors = {key: by for key, by in self.factors.items() if key != "steps"}
        return replace(self, factors=factors).config(point | {"steps": steps})[0]

    def explain(self, point: dict[str, Any], error: InputError) -> InputError:
        """Return why `config` failed. A misspelt key is blamed first, since it may be the cause."""
        try:
            settings = self._with(point)
        except InputError:
            return error
        try:
            resolve_cell(settings, self.lookup)
        except InputError:
            try:
                resolve(settings, self.lookup)
            except InputError as cause:
                return cause
        return error

    def _with(self, point: dict[str, Any]) -> dict[str, Any]:
        settings = self.settings | point
        if self.vet:
            self.vet(settings)
        return settings


def _scale(key: str, value: Any, factor: float) -> float:
    if type(value) not in (int, float):
        raise InputError(f"{key}: is not a number, so it cannot be multiplied")
    return (
        max(round(value * factor), min(value, 1)) if type(value) is int else float(f"{value * factor:.12g}")
    )
