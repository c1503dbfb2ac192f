"""A sweep's manifest: all that its tables need to know, and which results they report."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from seqml.config.keys import DATA, SHAPE
from seqml.errors import InputError
from tune.records.metrics import Metric
from tune.records.wording import printable

MAX_NAME_BYTES = 200
MAX_SWEEPS = 100
TRIAL_ID = re.compile(r"[0-9a-f]{4,16}")
"""A trial's id, or enough of its start."""
PROBLEM_KEYS = (
    *("protocol", "dataset", "domains", "ways", "shots", "queries", "rotations", "disjoint_classes"),
    *("labels", "eval_length", "eval_runs", "eval_tasks", "bn_eval", "boundaries", "test_domain"),
)
"""They set the test that a cell faces. The shape is evaluation's, and the order of `domains` is ignored."""


Keep = Literal["stages", "final", "none"]
"""Which weights stay in the store: those after each domain too, the final ones, or none."""


class TrialEntry(BaseModel):
    seed: int
    trial_id: Annotated[str, Field(pattern="^[0-9a-f]+$")]
    point: int | None = None
    rung: int = 0
    """Its place among the search's `rungs`, if it has any."""


class Rung(BaseModel):
    steps: int
    points: int
    """At most how many points reach it."""


class PointEntry(BaseModel):
    values: dict[str, Any]
    settings: dict[str, Any]
    """Those of its config that the cell's points do not all share."""
    skipped: str | None
    """What was wrong with the first invalid point that was passed over on the way to this one."""
    outcome: list[float] | Literal["unscored"] | None
    """What later points are proposed from. It is None if a trial failed or is to come."""


class SearchEntry(BaseModel):
    id: str
    sampler: str
    space: dict[str, Any]
    maximize: list[str]
    final_seeds: list[int]
    budget: int
    later: int
    """At most how many more trials it will ask for."""
    spent: bool
    skipped: str | None
    points: list[PointEntry]
    ahead: list[PointEntry]
    """Points of an earlier run, which this one has not reached."""
    rungs: list[Rung] = []
    """Of successive halving. The last has the cell's own `steps`."""
    across: list[str] = []
    cells: list[int] = []
    """If several cells share the search, the keys in which they may differ, and their numbers."""


class CellEntry(BaseModel):
    variants: list[str]
    axes: list[str]
    settings: dict[str, Any]
    ordered: bool = True
    trials: list[TrialEntry]
    search: SearchEntry | None = None
    metrics: dict[str, int] | None = None
    """What a user's protocol states of them, since tables never run its code."""

    @property
    def variant(self) -> str | None:
        return next(iter(self.variants), None)

    def settings_of(self, trial: TrialEntry) -> dict[str, Any]:
        """Return a trial's settings, with those of its point and the steps of its rung."""
        if not self.search:
            return self.settings
        rung = {"steps": self.search.rungs[trial.rung].steps} if self.search.rungs else {}
        return self.settings_at(trial.point or 0) | rung

    def settings_at(self, point: int) -> dict[str, Any]:
        return self.settings | self.search.points[point].settings if self.search else self.settings

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if not isinstance(self.settings.get("protocol"), str):
            raise ValueError("a cell has no protocol")
        if self.search and any(trial.point not in range(len(self.search.points)) for trial in self.trials):
            raise ValueError("a trial belongs to no point")
        if self.search and any(trial.rung not in range(len(self.search.rungs) or 1) for trial in self.trials):
            raise ValueError("a trial belongs to no rung")
        return self


class DataEntry(BaseModel):
    split: str
    cautions: list[str]


class PrimaryEntry(BaseModel):
    cells: str
    against: str
    metric: str
    pairs: Annotated[list[tuple[int, int]], Field(min_length=1)]
    """The numbers of a cell and of the one that it is measured from."""

    def repeats(self, other: Self) -> bool:
        return self.metric == other.metric and {*map(frozenset, self.pairs)} == {*map(frozenset, other.pairs)}


class Manifest(BaseModel):
    name: str
    varied: list[str]
    """The keys that get a column in the tables."""
    baseline: dict[str, Any]
    primary: list[PrimaryEntry] = []
    margin: float | dict[str, float] = {}
    cells: list[CellEntry]
    data: dict[str, DataEntry] = {}
    """By name."""
    keep: Keep = "stages"
    names: dict[str, str] = {}
    """How tables and figures write a value. A key is the value as `show` gives it, or an item of a list."""
    fresh: str | None = None
    """While a run with --fresh is unfinished, the mark that its results, checkpoints and stages have."""
    results: dict[str, str] = {}
    """The pins: for each trial that has ended, the checksum of the result that the sweep reports."""

    def margin_of(self, metric: Metric) -> float | None:
        """Return the metric's equivalence margin.

        A single margin is in the unit of the leading metric, which all accuracies share.
        """
        if isinstance(self.margin, dict):
            return self.margin.get(metric.name)
        return self.margin if metric.leads or (metric.built_in and metric.name != "tau") else None

    def group(self, number: int) -> tuple[int, ...]:
        """Return the numbers of the cells that share this cell's search, with its own."""
        search = self.cells[number].search
        return tuple(search.cells) if search and search.cells else (number,)

    def trial_ids(self) -> list[str]:
        return list(dict.fromkeys(trial.trial_id for cell in self.cells for trial in cell.trials))

    def as_stored(self) -> dict[str, Any]:
        """Dump it without the `search` and `point` of a cell that is not searched."""
        return self.model_dump(exclude_unset=True)


def problem_of(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the value of each of the `PROBLEM_KEYS`. `bn_eval` counts only if it is transductive."""
    if settings.keys().isdisjoint(DATA):  # What the keys of a user's protocol mean is not known.
        settings = {"protocol": settings["protocol"]}
    problem = {key: settings.get(SHAPE.get(key, key), settings.get(key)) for key in PROBLEM_KEYS}
    if problem["bn_eval"] == "support" or (problem["bn_eval"] and not _may_use_batch_norm(settings)):
        problem["bn_eval"] = "running"
    if problem["rotations"] == "train":
        problem["rotations"] = False
    return problem


def _may_use_batch_norm(settings: Mapping[str, Any]) -> bool:
    """Return whether the network may use batch norm.

    Only the heads of `conv` have one, and a frozen or pretrained backbone keeps its own statistics.
    """
    if settings.get("backbone", "conv") == "conv":
        return settings.get("heads") != "none" or settings.get("trunk_norm") != "none"
    return not settings.get("backbone.frozen") and settings.get("backbone.train_statistics", True)


def check_trial_id(given: Any) -> str:
    if not (isinstance(given, str) and TRIAL_ID.fullmatch(given)):
        raise InputError(
            f"{given!r:.40} is not a trial's id. Give the trial_id of a row of trials.csv, or its first "
            "4 or more characters."
        )
    return given


def check_names(names: Iterable[Any]) -> list[str]:
    """Check the names of the sweeps of one table."""
    listed = list(names)
    if not (0 < len(listed) <= MAX_SWEEPS and all(isinstance(name, str) for name in listed)):
        raise InputError(f"A table needs the names of 1 to {MAX_SWEEPS} sweeps, and got {listed!r:.80}")
    return listed


def check_name(name: Any) -> str:
    """Check that a sweep's name is the name of one visible folder."""
    if not (
        isinstance(name, str)
        and name == printable(name)
        and 0 < len(name.encode()) <= MAX_NAME_BYTES
        and name == name.strip()
        and not name.startswith(".")
        and not {"/", "\\"} & set(name)
    ):
        raise InputError(
            f"{name!r:.80} cannot be a sweep's name: it must be text of 1 to {MAX_NAME_BYTES} bytes, "
            "without a slash, a leading dot, or a space at either end"
        )
    return name
