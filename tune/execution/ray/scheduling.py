"""Tune's side of a run: one Tune trial for each job, on actors that stay warm.

Left alone, Tune ends an actor that has no next trial, and gives the trial of an actor that is still
starting to a warm one, which leaves short trials with a single worker. So an actor without a job runs a
*standby* trial, which only says "ready". Every actor starts with one, and a job is taken from the
controller only when a ready actor can begin it at once.

An actor keeps the placement that it started with. When another is wanted, for a larger share of a GPU or
away from a node whose GPU is of no use, each actor ends with its job, and so makes room for a new one.
"""

import os
import time
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import ray
from ray import tune as ray_tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from seqml.runtime.stages import StoredStages
from tune.execution.ray import internals
from tune.execution.ray.channel import Channel, JobMessage
from tune.execution.ray.resources import Allocation, Node
from tune.execution.ray.worker import Assignment, Worker

GATHER_SECONDS = 3.0
"""How long the first ready actor waits for those that started with it, so that a few short jobs spread."""

FAILED_STARTS = 3
"""How many actors per place may die in a row while starting, before a run with no ready one gives up."""

RECOUNT_SECONDS = 2.0
"""How often the nodes are counted again."""

IDLE_SECONDS = 0.2


def live_nodes(avoided: Collection[str] = ()) -> list[Node]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"] and node["NodeID"] not in avoided]


@dataclass(frozen=True)
class Placement:
    """What an actor reserves, and the ids of the nodes that it must not be on."""

    allocation: Allocation
    avoided: frozenset[str] = frozenset()

    @cached_property
    def group(self) -> ray_tune.PlacementGroupFactory:
        selector = {"ray.io/node-id": f"!in({','.join(sorted(self.avoided))})"}
        return ray_tune.PlacementGroupFactory(
            [{"CPU": self.allocation.cpus, "GPU": self.allocation.gpus}],
            bundle_label_selector=[selector] if self.avoided else None,
        )


def fit(channel: Channel, folder: Path) -> None:
    """Run the controller's jobs. It is the controller that ends this process."""
    os.environ.update(
        TUNE_MAX_PENDING_TRIALS_PG=str(10**9),  # the dispatcher sets the limit, which changes with the nodes
        TUNE_GLOBAL_CHECKPOINT_S=str(10**9),  # Tune's own record is never read
        TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1",
    )
    internals.survive_any_actor_failure()
    internals.keep_the_loop_turning()
    internals.leave_nothing_on_the_cluster(folder / "work")
    dispatcher = Dispatcher(channel)
    ray_tune.Tuner(
        Worker,
        tune_config=ray_tune.TuneConfig(
            search_alg=JobSearcher(dispatcher),
            scheduler=JobScheduler(dispatcher),
            num_samples=-1,
            reuse_actors=True,
        ),
        run_config=ray_tune.RunConfig(
            name="run",
            storage_path=str(folder),
            checkpoint_config=ray_tune.CheckpointConfig(checkpoint_at_end=False),
            verbose=0,
        ),
    ).fit()


class Dispatcher:
    """Knows what each live Tune trial stands for, and decides what its actor does next."""

    def __init__(self, channel: Channel) -> None:
        self._ask = channel.ask
        self._installation = channel.ask("installation")
        self._cluster = ray.get_runtime_context().gcs_address
        self._wanted = Placement(channel.ask("allocation", live_nodes()))
        self._avoided: frozenset[str] = frozenset()
        self._places = self._requests = 0
        self._next_count = 0.0
        self._live: dict[str, JobMessage | None] = {}
        self.placements: dict[str, Placement] = {}
        self._starting: set[str] = set()
        self._successors: list[tuple[JobMessage | None, Placement]] = []
        self._shared: dict[int, ray.ObjectRef] = {}
        self._gather_until: float | None = None
        self._failed_starts = 0

    def __getstate__(self) -> dict[str, Any]:
        """A Tuner pickles its searcher and scheduler for a restore that we never ask for."""
        return {}

    @property
    def has_successor(self) -> bool:
        return bool(self._successors)

    @property
    def pausing(self) -> bool:
        return self._ask("pausing")

    def suggest(self, trial: str) -> dict[str, Any] | None:
        """The config of a new trial: for the actor just freed, or else for a new actor if one is of use."""
        if time.monotonic() >= self._next_count:
            self._count_places()
        if self._successors:
            message, placement = self._successors.pop()
        elif (peers := len(self._peers())) < self._requests and peers < self._ask("demand"):
            message, placement = None, self._wanted
            self._starting.add(trial)
        else:
            if not self._live:
                time.sleep(IDLE_SECONDS)  # with no actor to wait for, Tune's loop would spin
            return None
        self._live[trial], self.placements[trial] = message, placement
        return {"assignment": message and self._assignment(message)}

    def heard(self, trial: str, result: dict[str, Any]) -> bool:
        """Pass on a worker's reports, and say whether its trial is over."""
        if result.get("installation") != self._installation:
            self._ask("foreign", f"{result['hostname']} ({result['node_ip']})")
        message = self._live[trial]
        if message:
            for kind, *values in result["reports"]:
                goes_on = self._ask(kind, message.job, *values)
            if kind == "progressed" and goes_on:
                return False
            if kind == "unusable":
                self._avoided |= {result["node"]}
        elif self._gathering(trial):
            return False
        if self._wanted != Placement(self._ask("share"), self._avoided) or self._ready() > self._places:
            self._count_places()  # a node may have joined
        # Otherwise its place goes to another kind of actor, or to another sweep.
        if self.placements[trial] == self._wanted and self._ready() <= self._places:
            if successor := self._ask("take"):
                self._successors.append((successor, self._wanted))
            elif self._ready() <= self._ask("demand"):
                if not message:
                    return False
                self._successors.append((None, self._wanted))
        del self._live[trial], self.placements[trial]
        return True

    def died(self, trial: str, report: str) -> None:
        self.placements.pop(trial, None)
        if message := self._live.pop(trial, None):
            self._ask("lost", message.job, report)
        elif trial in self._starting:
            self._starting.remove(trial)
            self._failed_starts += 1
            hopeless = self._failed_starts >= FAILED_STARTS * max(1, self._requests)
            self._ask("failed_to_start", report, hopeless and self._live.keys() <= self._starting)

    def _count_places(self) -> None:
        self._wanted = Placement(self._ask("share"), self._avoided)
        self._places, self._requests = self._ask("places", self._cluster, live_nodes(self._avoided))
        self._next_count = time.monotonic() + RECOUNT_SECONDS

    def _peers(self) -> set[str]:
        """The trials whose actors are of the kind that is wanted now."""
        return {trial for trial, placement in self.placements.items() if placement == self._wanted}

    def _ready(self) -> int:
        return len(self._peers() - self._starting)

    def _gathering(self, ready: str) -> bool:
        if ready in self._starting:
            self._starting.remove(ready)
            self._failed_starts = 0
        if self._gather_until is None:
            self._gather_until = time.monotonic() + GATHER_SECONDS
        return bool(self._starting) and time.monotonic() < self._gather_until

    def _assignment(self, message: JobMessage) -> Assignment:
        numbers = {*message.datasets.values(), *message.assets.values()}
        for number in numbers - self._shared.keys():
            self._shared[number] = ray.put(self._ask("shared", number))
        # Tune sends a trial's config back with every report, so saved states stay out of it.
        shared = {n: self._shared[n] for n in numbers}
        if not (message.checkpoint or message.stages.saved):
            return Assignment(message, shared, None)
        return Assignment(replace(message, checkpoint=None, stages=StoredStages()), shared, ray.put(message))


class JobSearcher(Searcher):
    """Makes Tune's trials."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        super().__init__()
        self._dispatcher = dispatcher

    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        return self._dispatcher.suggest(trial_id)

    def on_trial_complete(self, trial_id: str, result: dict | None = None, error: bool = False) -> None:
        """The scheduler has heard of it already."""

    def save(self, checkpoint_path: str) -> None:
        """The store is the only record."""


class JobScheduler(FIFOScheduler):
    """Ends Tune's trials."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        super().__init__()
        self._dispatcher = dispatcher
        self._kept = 0

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        trial.update_resources(self._dispatcher.placements[trial.trial_id].group)
        internals.keep_freed_actors(tune_controller, trial, -self._kept)  # the successor, if any, comes first
        self._kept = 0
        internals.share_one_folder(trial)
        internals.forget_ended_trials(tune_controller)

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        if not self._dispatcher.heard(trial.trial_id, result):
            if self._dispatcher.pausing:
                internals.actor(trial).pause.remote()
            return self.CONTINUE
        self._kept = int(self._dispatcher.has_successor)
        internals.keep_freed_actors(tune_controller, trial, self._kept)
        return self.STOP

    def on_trial_error(self, tune_controller: Any, trial: Trial) -> None:
        self._dispatcher.died(trial.trial_id, internals.pop_error(trial))

    def choose_trial_to_run(self, tune_controller: Any) -> None:
        """With no favourite, a freed actor goes to the newest trial, not to one whose actor is starting."""
