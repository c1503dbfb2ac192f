"""Optuna's samplers, as functions of the earlier points alone."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler, NSGAIISampler, RandomSampler, TPESampler
from optuna.study import StudyDirection
from optuna.trial import TrialState

from tune.records.metrics import get_metric, parse_objective
from tune.search.scores import Score
from tune.spec.search import TPE_STARTUP, Search
from tune.spec.space import Dimension, Range, Space, Values

GUIDED_DRAWS = 10
RANDOM_DRAWS = 200
"""For each point. When the sampler offers only repeats and invalid points, random draws take over."""

WORST = -1000.0
"""Below any score as it is told. A sampler that heard nothing of a diverged point would keep going back."""


class Sampler:
    """A proposer of points.

    Each draw has a seed of its own, so neither a restart nor a refused draw changes a later one. For a Ray
    Tune `Searcher` it gives only the random draws that take over.
    """

    def __init__(self, search: Search) -> None:
        self._search = search
        self._distributions = distributions(search.space)
        self._study = create_study([1] * len(search.maximize))
        self._numbers: list[int] = []  # Optuna's number for each point
        self._told = 0

    def draws(self, points: Sequence[Values], scores: Sequence[Score | None]) -> Iterator[Values]:
        """Yield candidates for the point that follows `points`, of which the first few have `scores`."""
        search, number = self._search, len(points)
        guided = GUIDED_DRAWS if search.basis(number) and not search.searcher_module else 0
        if guided:
            self._catch_up(points, scores)
        for attempt in range(guided + RANDOM_DRAWS):
            seed = int(np.random.SeedSequence([search.seed, number, attempt]).generate_state(1)[0])
            self._study.sampler = self._guided(seed) if attempt < guided else RandomSampler(seed)
            trial = self._study.ask(self._distributions)
            drawn = trial.params
            self._study.tell(trial, state=TrialState.FAIL)  # which samplers ignore; it may be refused yet
            yield {key: value_of(dimension, drawn[key]) for key, dimension in search.space.items()}

    def _guided(self, seed: int) -> BaseSampler:
        if self._search.sampler == "nsga2":
            return NSGAIISampler(population_size=self._search.batch, seed=seed)
        return TPESampler(n_startup_trials=TPE_STARTUP, constant_liar=True, seed=seed)

    def _catch_up(self, points: Sequence[Values], scores: Sequence[Score | None]) -> None:
        """Tell the study of each point and each score once, in the order that they first became known."""
        study, search = self._study, self._search
        study.sampler = sampler = self._guided(0)
        for number in range(len(self._numbers), len(points) + 1):
            while self._told < search.basis(number):
                study.tell(self._numbers[self._told], optuna_values(scores[self._told], search.maximize))
                self._told += 1
            if isinstance(sampler, NSGAIISampler):
                # The first call chooses the parents, and gives them in another order than later calls do.
                sampler.get_parent_population(study, number // search.batch)
            if number < len(points):
                study.add_trial(
                    optuna.create_trial(
                        state=TrialState.RUNNING,
                        params=parameters(search.space, points[number]),
                        distributions=self._distributions,
                    )
                )
                trial = study.get_trials(deepcopy=False)[-1]
                self._numbers.append(trial.number)
                if isinstance(sampler, NSGAIISampler):
                    sampler.get_trial_generation(study, trial)


def optuna_values(score: Score | None, maximize: Sequence[str]) -> Score:
    """Return the values that Optuna is told.

    A score without a floor goes through asinh, which keeps its order and is above -711 for any float.
    """
    if score is None:
        return [WORST] * len(maximize)
    floorless = [name == "-val_tau" or get_metric(parse_objective(name)[0]).undirected for name in maximize]
    pairs = zip(score, floorless, strict=True)
    return [math.asinh(value) if squeeze else _above_worst(value) for value, squeeze in pairs]


def _above_worst(value: float) -> float:
    """Compress a value below -100.

    No built-in metric is below -100, but a user's metric of the same name may be.
    """
    return value if value >= -100 else math.asinh(value + 100) - 100


def create_study(signs: Iterable[int], **options: Any) -> optuna.Study:
    """Create a study without Optuna's announcement of it. An objective whose sign is -1 is minimised."""
    directions = [StudyDirection.MAXIMIZE if sign > 0 else StudyDirection.MINIMIZE for sign in signs]
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        return optuna.create_study(directions=directions, **options)
    finally:
        optuna.logging.set_verbosity(verbosity)


def distributions(space: Space) -> dict[str, BaseDistribution]:
    return {key: _distribution(dimension) for key, dimension in space.items()}


def parameters(space: Space, values: Values) -> dict[str, Any]:
    return {
        key: values[key] if isinstance(dimension, Range) else label(values[key])
        for key, dimension in space.items()
    }


def _distribution(dimension: Dimension) -> BaseDistribution:
    if not isinstance(dimension, Range):
        return CategoricalDistribution(list(map(label, dimension)))
    low, high, log, step = dimension.low, dimension.high, dimension.log, dimension.step
    if dimension.whole:
        return IntDistribution(int(low), int(high), log, int(step or 1))
    return FloatDistribution(low, high, log, step)


def label(value: Any) -> Any:
    """Return the value as an Optuna category, which cannot be a list."""
    return json.dumps(value) if isinstance(value, list) else value


def value_of(dimension: Dimension, drawn: Any) -> Any:
    if isinstance(dimension, Range):
        return dimension.tidy(drawn)
    return next(value for value in dimension if label(value) == drawn)
