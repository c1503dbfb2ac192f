"""The forms of a W&B sweep: those that have one meaning here, and advice for the others."""

import math
from typing import Any

from seqml.config.keys import PARTS
from seqml.errors import InputError
from tune.spec.origin import Place, at

_RANGES: dict[str, dict[str, Any]] = {
    "uniform": {},
    "int_uniform": {"step": 1},
    "log_uniform_values": {"log": True},
}
_SAMPLERS = {"bayes": "tpe", "random": "random"}


def translate(document: dict[str, Any]) -> None:
    """Rewrite the grids and search spaces of a document whose settings are flat."""
    variants = document.get("variants", {})
    fixed = [document.get("trial", {}), *variants.values()]
    bodies: dict[Place, Any] = {(): document, **{("variants", name): body for name, body in variants.items()}}
    sections = {(*place, "grid"): body.get("grid", {}) for place, body in bodies.items()}
    for place, body in bodies.items():
        sections[*place, "search", "space"] = body.get("search", {}).get("space", {})
    # A user's own method may have an option that is called `values`.
    free = [
        p for p in PARTS if not any(":" in str(section.get(p)) for section in [*fixed, *sections.values()])
    ]
    for place, axes in sections.items():
        for key, given in list(axes.items()):
            del axes[key]  # each goes back in its turn, since the order of axes is that of the cells
            part, _, option = key.partition(".")
            if part in free and part not in axes and option in ("values", "value"):
                key, given = part, {option: given}
            with at(*place, key):
                axes[key] = _axis(given, ".".join((*place, key))) if isinstance(given, dict) else given


def _axis(given: dict[str, Any], where: str) -> Any:
    kind, keys = given.get("distribution"), given.keys() - {"distribution"}
    if keys == {"values"} and kind in (None, "categorical"):
        return given["values"]
    if keys == {"value"} and kind in (None, "constant"):
        return [given["value"]]
    if keys == {"min", "max"} and kind in (None, *_RANGES):
        return {"low": given["min"], "high": given["max"], **_RANGES[kind or "uniform"]}
    ends: list[Any] = [given.get("min"), given.get("max")]
    if kind == "log_uniform" and all(type(end) in (int, float) and abs(end) < 100 for end in ends):
        low, high = (f"{math.exp(given[end]):.4g}" for end in ("min", "max"))
        raise InputError(
            f"{where}: log_uniform takes min and max as exponents of e. For that range, write "
            f"{{low: {low}, high: {high}, log: true}}. If they are the ends, write log_uniform_values."
        )
    if kind or keys & {"probabilities", "q", "mu", "sigma"}:
        raise InputError(
            f"{where}: there is no such distribution here. Write a list of values, or in a search a range "
            "such as {low: 0.1, high: 0.5}, which may have `step: 0.1` or `log: true`."
        )
    return given


def section_advice(document: dict[str, Any]) -> dict[str, str]:
    """Return what to do with each top-level key that belongs to W&B or Hydra."""
    method = str(document.get("method"))
    sampler = _SAMPLERS.get(method)
    advice = {
        "parameters": "Move its keys to `search.space`." if sampler else "Rename it to `grid`.",
        "metric": "Remove it. A search goes by the leading metric, or by what `search.maximize` names.",
        "run_cap": "Move its value to `search.trials`." if sampler else "Remove it. A grid runs every cell.",
        "early_terminate": "Remove it. To give a search's poor points fewer steps, set `search.halving`.",
        "defaults": "Remove it. A sweep is one file, whose shared settings go under `trial`.",
        **dict.fromkeys(("program", "command", "project", "entity", "description", "hydra"), "Remove it."),
    }
    if sampler or method == "grid":
        advice["method"] = f"Remove it, and set `search.sampler` to {sampler}." if sampler else "Remove it."
    return {key: advice[key] for key in document if key in advice}
