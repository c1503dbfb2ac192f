"""Plays a sweep's queue out on a clock: when the last trial ends, and what sharing saves."""

import heapq
import math
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass

from seqml.runtime.stages import Place, Stage
from tune.execution.estimate.costs import TrialCost
from tune.storage.stage_files import StageFiles


@dataclass(frozen=True)
class Queued:
    cost: TrialCost
    search: int | None = None
    wave: int = 0
    """It waits for its search's earlier waves."""
    done: float = 0.0
    """The share of it that a checkpoint holds."""


class Stock:
    """From when on the store has each stage, and each accuracy at the end of one."""

    def __init__(self, costs: Sequence[TrialCost], files: StageFiles) -> None:
        self._states: defaultdict[str, dict[int, float]] = defaultdict(dict)
        self._scores: dict[tuple[Place, str], float] = {}
        self._askers: defaultdict[str, Counter[int]] = defaultdict(Counter)
        self._new: dict[Place, int] = {}
        for cost in costs:
            for stage in (each.stage for each in cost.stages):
                if stage.steps not in self._askers[stage.line]:
                    self._look_up(stage, cost.machine, files)
                for line in stage.lines:
                    self._askers[line][stage.steps] += 1

    def new_bytes(self, *, only_shared: bool) -> int:
        """Of the stages that the trials so far have added."""
        return sum(
            size
            for (line, steps), size in self._new.items()
            if not only_shared or sum(n for own, n in self._askers[line].items() if own >= steps) > 1
        )

    def due(self, stage: Stage) -> float:
        return min(self._states[line].get(stage.steps, math.inf) for line in stage.lines)

    def awaited(self, cost: TrialCost, now: float) -> float:
        """When a running trial will have trained something that this one needs, or else now."""
        dues = (due for each in cost.stages for _, due in self._stage_cache(each.stage))
        return next((due for due in dues if due > now), now)

    def run(self, cost: TrialCost, now: float) -> float:
        """When the trial ends. It takes what is there as it starts, and adds what it computes."""
        clock = now + cost.fixed
        there = [self.due(each.stage) <= now for each in cost.stages]
        for number, each in enumerate(cost.stages):
            stage, states = each.stage, self._states[each.stage.line]
            begun = max((steps for steps, due in self._stage_cache(stage) if due <= now), default=0)
            for steps in self._askers[stage.line] if begun < stage.steps else ():
                if steps > begun and stage.begins_with(stage.line, steps):
                    due = clock + each.training * (steps - begun) / stage.steps
                    states[steps] = min(states.get(steps, due), due)
                    self._new[stage.line, steps] = each.state_bytes
            clock += each.training * (1 - begun / stage.steps)
            lacking = [name for name in each.scores if self._scores.get((stage.place, name), math.inf) > now]
            if lacking or not (there[number] and any(there[number + 1 : number + 2])):
                clock += each.rest + sum(each.scores[name] for name in lacking)
            for name in lacking:
                self._scores.setdefault((stage.place, name), clock)
        return clock

    def _beginnings(self, stage: Stage) -> list[tuple[int, float]]:
        states = ((line, *state) for line in stage.lines for state in self._states[line].items())
        return [(steps, due) for line, steps, due in states if stage.begins_with(line, steps)]

    def _look_up(self, stage: Stage, machine: str, files: StageFiles) -> None:
        for saved in files.beginnings(stage):
            if saved.setup == machine:
                self._states[saved.line][saved.steps] = 0.0
                self._scores |= {((saved.line, saved.steps), name): 0.0 for name in files.scores(saved)}


def play(trials: Sequence[Queued], places: int, stock: Stock) -> tuple[float, list[float]]:
    """When the last trial ends, and the seconds of each.

    A trial waits for a stage that another is training, while there is other work. It waits in any case
    if it will then have no training left.
    """
    by_wave: defaultdict[int | None, defaultdict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for number, trial in enumerate(trials):
        by_wave[trial.search][trial.wave].append(number)
    waves = {search: deque(own[wave] for wave in sorted(own)) for search, own in by_wave.items()}
    unstarted = {search: len(own[0]) for search, own in waves.items()}
    ends = dict.fromkeys(waves, 0.0)
    ready = sorted(number for own in waves.values() for number in own.popleft())
    waiting: list[tuple[float, int]] = []
    held: list[tuple[float, int]] = []
    free, now, seconds = [0.0] * min(places, len(trials)), 0.0, [0.0] * len(trials)
    for _ in trials:
        now = max(now, heapq.heappop(free))
        while True:
            for heap in (waiting, held):
                while heap and heap[0][0] <= now:
                    heapq.heappush(ready, heapq.heappop(heap)[1])
            while ready and (due := stock.awaited(cost := trials[ready[0]].cost, now)) > now:
                spared = stock.due(cost.stages[-1].stage) < math.inf
                heapq.heappush(held if spared else waiting, (due, heapq.heappop(ready)))
            if ready or waiting:
                break
            now = held[0][0]
        number = heapq.heappop(ready) if ready else heapq.heappop(waiting)[1]
        trial, search = trials[number], trials[number].search
        seconds[number] = min(stock.run(trial.cost, now) - now, (1 - trial.done) * trial.cost.seconds)
        heapq.heappush(free, now + seconds[number])
        ends[search] = max(ends[search], now + seconds[number])
        unstarted[search] -= 1
        if not unstarted[search] and waves[search]:
            unstarted[search] = len(wave := waves[search].popleft())
            for number in wave:
                heapq.heappush(held, (ends[search], number))
    return max(free, default=0.0), seconds
