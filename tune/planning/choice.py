"""One trial of a sweep file, chosen by its cell's number or by its settings."""

from collections.abc import Iterable, Mapping
from typing import Any

from seqml.config.fields import Settings, choices, validate
from seqml.config.keys import flatten
from seqml.errors import InputError
from seqml.protocols.staged import ProtocolConfig
from tune.planning.cells import Cell, expand
from tune.planning.matching import near
from tune.planning.plan import JobMaker
from tune.records.jobs import Job
from tune.records.wording import count, label, show
from tune.spec.hydra import parse_values
from tune.spec.search import Seed
from tune.spec.sweep_file import SweepFile

MOST_LISTED = 30


class _Seed(Settings):
    seed: Seed


def choose(file: SweepFile, number: int | None, pairs: Mapping[str, Any], data: Any) -> tuple[Job, str]:
    """Return the trial and its name.

    `pairs` may hold `variant`, `seed`, settings, and a searched point's values. Only the chosen cell's data
    is loaded.
    """
    cells = dict(enumerate(expand(file)[0]))
    wanted = flatten({key: value for key, value in pairs.items() if key != "seed"})
    if number is not None:
        if number not in cells:
            raise _listing(f"There is no cell {number}. The sweep has {count(len(cells), 'cell')}:", cells)
        cells = {number: cells[number]}
    known = {"variant", *(key for cell in cells.values() for key in (*cell.settings(), *_space(cell)))}
    for key in sorted(wanted.keys() - known):
        raise InputError(f"No cell to choose from has the key {key!r}. {choices(key, sorted(known))}")
    matching = {n: cell for n, cell in cells.items() if all(_has(cell, *item) for item in wanted.items())}
    matching = matching or {
        n: c for n, c in cells.items() if all(_is_near(c, *item) for item in wanted.items())
    }
    if not matching:
        advice = "To change a setting, write trial.KEY=VALUE."
        if any(isinstance(value, str) and parse_values(value) for value in wanted.values()):
            advice = "`seqml train` runs one trial, so give one value. A list goes in brackets."
        raise _listing(f"None of these cells has {label(None, wanted)}. {advice}", cells)
    if len(matching) > 1:
        raise _listing(f"Choose one of these {len(matching)} cells, by --cell N or by KEY=VALUE:", matching)
    [cell] = matching.values()
    point = {key: value for key, value in wanted.items() if key in _space(cell)}
    seed = validate(_Seed, {"seed": pairs.get("seed", cell.seeds[0])}).seed
    config = _config(cell, point)
    try:
        [job] = JobMaker(data)(config, [seed])
    except InputError as error:
        raise cell.blame(error, file) from None
    return job, " ".join(filter(None, [str(cell), label(None, point), f"seed={seed}"]))


def _space(cell: Cell) -> Iterable[str]:
    """Return the keys in which the cell's trials differ."""
    if not cell.search:
        return ()
    return [*cell.search.space, "steps"] if cell.search.halving else list(cell.search.space)


def _has(cell: Cell, key: str, value: Any) -> bool:
    if key == "variant":
        return show(value) in cell.variants
    spellings = [show(settings[key]) for settings in (cell.settings(), cell.axes) if key in settings]
    return key in _space(cell) or show(value) in spellings


def _is_near(cell: Cell, key: str, value: Any) -> bool:
    return _has(cell, key, value) or (key in cell.settings() and near(cell.settings()[key], value))


def _config(cell: Cell, point: dict[str, Any]) -> ProtocolConfig:
    if not cell.search:
        return cell.config
    missing = [key for key in cell.search.space if key not in point]
    try:
        halved = cell.search.halving and "steps" in point
        config = cell.recipe.shortened(point, point["steps"]) if halved else cell.recipe.config(point)[0]
        missing = [key for key in missing if key in config.flat()]  # the others do not apply to this point
    except InputError:
        if not missing:
            raise
    if missing:
        raise InputError(
            f"This cell is searched, so it needs a point: add {' '.join(f'{key}=VALUE' for key in missing)}. "
            "The sweep's points.csv lists those that were tried."
        )
    return config


def _listing(heading: str, cells: Mapping[int, Cell]) -> InputError:
    lines = [f"{number:>4}  {str(cell) or 'the only cell'}" for number, cell in cells.items()]
    more = [f"  and {len(lines) - MOST_LISTED:,} more"] if len(lines) > MOST_LISTED else []
    return InputError("\n".join([heading, *lines[:MOST_LISTED], *more]))
