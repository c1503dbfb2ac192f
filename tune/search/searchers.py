"""Calls Ray Tune's `Searcher`s, as the child of `searcher_process`. It never starts Ray."""

import inspect
import random
import sys
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from multiprocessing.connection import Connection
from pkgutil import resolve_name
from typing import Any

import numpy as np
import optuna
import ray.tune
from ray.tune.search import Searcher

from seqml.errors import InputError
from seqml.plugins.registry import blamed
from tune.records.metrics import parse_objective
from tune.search.samplers import GUIDED_DRAWS, label, value_of
from tune.search.scores import Score
from tune.spec.search import Search
from tune.spec.space import Dimension, Range, Values

SEED_ARGUMENTS = ("seed", "random_seed", "random_state", "random_state_seed")


class Replay:
    """A wrapper that makes the same calls to a searcher, in the same order, for the same points and scores.

    A searcher can hear only of points that it has suggested. So a resumed search takes a new one through the
    earlier points, which it suggests again.
    """

    def __init__(self, search: Search) -> None:
        self._search = search
        self._searcher = _build(search)
        self._trials: list[str | None] = []
        """The id under which the searcher knows each point, if it does."""
        self._told = self._attempts = 0
        self._proposal: Values | None = None
        """The latest suggestion, until it is known whether it became a point."""
        self._finished = False

    def draw(self, points: Sequence[Values], scores: Sequence[Score | None]) -> Values | None:
        """Return another candidate for the point that follows `points`, if the searcher has one."""
        for point in points[len(self._trials) :]:
            while self._proposal != point and self._suggest(scores):
                pass
            self._trials.append(self._trial if self._proposal else None)
            self._proposal, self._attempts = None, 0
        if not self._suggest(scores):
            number = len(points) + 1
            print(f"{self._search.sampler} has nothing new for point {number}. It is drawn at random.")
        return self._proposal

    @property
    def _trial(self) -> str:
        return f"{len(self._trials)}_{self._attempts}"

    def _suggest(self, scores: Sequence[Score | None]) -> Values | None:
        _seed_globally(self._search.seed, len(self._trials), self._attempts)
        if self._proposal:  # It was a repeat, or invalid.
            self._searcher.on_trial_complete(self._trial, error=True)
            self._proposal = None
        self._tell(scores[: self._search.basis(len(self._trials))])
        while not (self._proposal or self._finished) and self._attempts < GUIDED_DRAWS:
            self._attempts += 1
            suggestion = self._searcher.suggest(self._trial)
            self._finished = suggestion == Searcher.FINISHED
            if isinstance(suggestion, dict):
                self._proposal = _values(self._search, suggestion)
        return self._proposal

    def _tell(self, scores: Sequence[Score | None]) -> None:
        """Tell the searcher the new scores.

        A point without a score counts as the worst so far, or the searcher would keep going back to it.
        """
        worst = [min(column) for column in zip(*filter(None, scores), strict=True)]
        for trial, score in zip(self._trials[self._told :], scores[self._told :], strict=False):
            values = zip(map(parse_objective, self._search.maximize), score or worst, strict=False)
            result = {name: sign * value for (name, sign), value in values}
            if trial:
                self._searcher.on_trial_complete(trial, result=result or None, error=not result)
        self._told = len(scores)


def _build(search: Search) -> Searcher:
    kind = resolve_name(search.sampler)
    if not (isinstance(kind, type) and issubclass(kind, Searcher)):
        raise InputError(f"search.sampler: {search.sampler} is no subclass of ray.tune.search.Searcher")
    names = [parse_objective(objective)[0] for objective in search.maximize]
    modes = ["max" if parse_objective(objective)[1] > 0 else "min" for objective in search.maximize]
    goal: dict[str, Any] = {"metric": names, "mode": modes}
    if len(names) == 1:
        goal = {"metric": names[0], "mode": modes[0]}
    offered, taken = goal | dict.fromkeys(SEED_ARGUMENTS, search.seed), inspect.signature(kind).parameters
    _seed_globally(search.seed)
    arguments: dict[str, Any] = {name: value for name, value in offered.items() if name in taken}
    arguments |= search.sampler_options
    searcher = kind(**arguments)
    space = {key: _domain(dimension) for key, dimension in search.space.items()}
    if not searcher.set_search_properties(goal["metric"], goal["mode"], space):
        raise InputError(
            f"search.sampler: {search.sampler} has to take search.space in set_search_properties(), "
            "and return True."
        )
    return searcher


def _check_repeatable(search: Search) -> None:
    first, second = (_build(search).suggest("0_1") for _ in range(2))
    if first != second:
        raise InputError(
            f"search.sampler: {search.sampler} suggests other points each time, so it could not be resumed. "
            "Give its constructor an argument `seed`, or fix its seed under search.sampler_options."
        )


def _seed_globally(*entropy: int) -> None:
    """Seed the global generators.

    The searchers of all cells draw from the same global generators, in no fixed order.
    """
    seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


def _domain(dimension: Dimension) -> Any:
    """Convert a dimension to Tune's form.

    Tune's own steps are counted from 0, so a range with a step is drawn as a continuous one.
    """
    if not isinstance(dimension, Range):
        return ray.tune.choice(list(map(label, dimension)))
    low, high, log, step = dimension.low, dimension.high, dimension.log, dimension.step or 0
    if dimension.whole and step == 1:
        return (ray.tune.lograndint if log else ray.tune.randint)(int(low), int(high) + 1)
    return ray.tune.loguniform(low, high) if log else ray.tune.uniform(low - step / 2, high + step / 2)


def _values(search: Search, suggestion: dict[str, Any]) -> Values:
    values = {}
    for key, dimension in search.space.items():
        try:
            drawn = suggestion[key]
            if isinstance(dimension, Range):
                drawn = min(max(drawn, dimension.low), dimension.high)
            values[key] = value_of(dimension, drawn)
        except (KeyError, StopIteration, TypeError, ValueError):
            raise InputError(
                f"search.sampler: {search.sampler} suggested {suggestion!r:.200}, "
                f"which lacks a value from search.space.{key}"
            ) from None
    return values


def serve(connection: Connection) -> None:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    replays: dict[bytes, Replay] = {}
    while True:
        key, search, code, points, scores = connection.recv()
        keys, objectives = ", ".join(search.space), " and ".join(search.maximize)
        doing = f"search.sampler: {search.sampler} failed to search {keys} by {objectives}"
        answer: Values | InputError | None
        try:
            with blamed(doing, code), code.importable() if code else nullcontext():
                if key not in replays:
                    _check_repeatable(search)
                    replays[key] = Replay(search)
                answer = replays[key].draw(points, scores)
        except InputError as error:
            answer = error
        connection.send(answer)


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):  # The sweep has ended.
        serve(Connection(int(sys.argv[1])))
