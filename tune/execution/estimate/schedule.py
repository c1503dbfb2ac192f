"""Plays a sweep's queue out on a clock: when the last trial ends, and what sharing saves."""

import heapq
import math
from collections import defaultdict, deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from tune.execution.estimate.costs import StageCost, TrialCost


@dataclass(frozen=True)
class Queued:
    cost: TrialCost
    search: int | None = None
    wave: int = 0
    """It waits for its search's earlier waves."""
    done: float = 0.0
    """The share of it that a checkpoint holds."""


@dataclass
class Stock:
    """From when on the store has each stage, by line and steps, and each accuracy of one."""

    states: defaultdict[str, dict[int, float]] = field(default_factory=lambda: defaultdict(dict))
    scores: dict[tuple[str, int, Hashable], float] = field(default_factory=dict)

    def due(self, stage: StageCost) -> float:
        return self.states[stage.line].get(stage.steps, math.inf)

    def awaited(self, cost: TrialCost, now: float) -> float:
        """When a running trial will have trained a stage that this one needs, or else now."""
        return next((due for stage in cost.stages if now < (due := self.due(stage)) < math.inf), now)

    def run(self, cost: TrialCost, now: float) -> float:
        """When the trial ends. It takes what is there as it starts, and adds what it computes."""
        clock = now + cost.fixed
        trained = max((n + 1 for n, stage in enumerate(cost.stages) if self.due(stage) <= now), default=0)
        for number, stage in enumerate(cost.stages):
            states = self.states[stage.line]
            if number >= trained:
                starts = [steps for steps, due in states.items() if due <= now and steps < stage.steps]
                begun = max(starts) / stage.steps if starts and stage.extensible else 0
                clock += stage.training * (1 - begun)
            keys = {(stage.line, stage.steps, name): seconds for name, seconds in stage.scores.items()}
            lacking = {key: seconds for key, seconds in keys.items() if self.scores.get(key, math.inf) > now}
            if lacking or number + 1 >= trained:
                clock += stage.rest + sum(lacking.values())
            states[stage.steps] = min(self.due(stage), clock)
            self.scores |= {key: min(self.scores.get(key, clock), clock) for key in lacking}
        return clock


def play(trials: Sequence[Queued], places: int, stock: Stock) -> tuple[float, list[float]]:
    """When the last trial ends, and the seconds of each.

    A trial waits for a stage that another is training, but only while there is other work.
    """
    by_wave: defaultdict[int | None, defaultdict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for number, trial in enumerate(trials):
        by_wave[trial.search][trial.wave].append(number)
    waves = {search: deque(own[wave] for wave in sorted(own)) for search, own in by_wave.items()}
    unstarted = {search: len(own[0]) for search, own in waves.items()}
    ends = dict.fromkeys(waves, 0.0)
    ready = sorted(number for own in waves.values() for number in own.popleft())
    waiting: list[tuple[float, int]] = []
    unreleased: list[tuple[float, int]] = []
    free, now, seconds = [0.0] * min(places, len(trials)), 0.0, [0.0] * len(trials)
    for _ in trials:
        now = max(now, heapq.heappop(free), 0 if ready or waiting else unreleased[0][0])
        for heap in (waiting, unreleased):
            while heap and heap[0][0] <= now:
                heapq.heappush(ready, heapq.heappop(heap)[1])
        while ready and (due := stock.awaited(trials[ready[0]].cost, now)) > now:
            heapq.heappush(waiting, (due, heapq.heappop(ready)))
        number = heapq.heappop(ready) if ready else heapq.heappop(waiting)[1]
        trial, search = trials[number], trials[number].search
        seconds[number] = min(stock.run(trial.cost, now) - now, (1 - trial.done) * trial.cost.seconds)
        heapq.heappush(free, now + seconds[number])
        ends[search] = max(ends[search], now + seconds[number])
        unstarted[search] -= 1
        if not unstarted[search] and waves[search]:
            unstarted[search] = len(wave := waves[search].popleft())
            for number in wave:
                heapq.heappush(unreleased, (ends[search], number))
    return max(free, default=0.0), seconds
