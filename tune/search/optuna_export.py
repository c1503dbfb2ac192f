"""A sweep's searches as an Optuna database, for optuna-dashboard. Nothing here reads it back."""

import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import optuna
from optuna.exceptions import ExperimentalWarning
from optuna.storages import RDBStorage
from optuna.trial import TrialState

from tune.search.history import UNENDED, History, TriedPoint
from tune.search.samplers import create_study, distributions, parameters
from tune.spec.space import restore


def to_sqlite(histories: dict[int, History]) -> bytes:
    """Export a study for each search, and in it an Optuna trial for each point.

    It holds no test metric.
    """
    with TemporaryDirectory() as folder:
        path = Path(folder, "optuna.db")
        storage = RDBStorage(f"sqlite:///{path}")
        try:
            for cell, history in histories.items():
                _add_study(storage, history.title(cell), history)
        finally:
            storage.engine.dispose()
        return path.read_bytes()


def _add_study(storage: RDBStorage, name: str, history: History) -> None:
    search = history.search
    study = create_study(history.objectives.values(), storage=storage, study_name=name)
    with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
        study.set_metric_names(list(history.objectives))
    study.set_user_attr("sampler", search.sampler)
    study.set_user_attr("notes", "; ".join(history.notes()))
    space = restore(search.space)
    shapes = distributions(space)
    study.add_trials(
        optuna.create_trial(
            state=_state(point),
            values=history.objective_values(point) or None,
            intermediate_values={
                rung.steps: values[0]
                for place, rung in enumerate(search.rungs)
                if (values := history.objective_values(point, place))
            },
            params=parameters(space, point.values),
            distributions=shapes,
            user_attrs={
                "status": point.status,
                "chosen": number == history.chosen,
                "trial_ids": [result.trial_id for result in point.results],
            },
        )
        for number, point in enumerate(history.points)
    )


def _state(point: TriedPoint) -> TrialState:
    if point.score:
        return TrialState.COMPLETE
    if point.status == "stopped":
        return TrialState.PRUNED
    return TrialState.WAITING if point.status in UNENDED else TrialState.FAIL
