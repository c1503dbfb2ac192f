"""Tune's side of a run: one Tune trial for each job, on actors that stay warm.

Left alone, Tune ends an actor that has no next trial, and gives the trial of an actor that is still
starting to a warm one, which leaves short trials with a single worker. So an actor without a job runs a
*standby* trial, which only says "ready". Every actor starts with one, and a job is taken from the
controller only when a ready actor can begin it at once.
"""

import os
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray
from ray import tune as ray_tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from tune.execution.ray import internals
from tune.execution.ray.channel import Channel, JobMessage
from tune.execution.ray.resources import Node
from tune.execution.ray.worker import Assignment, Worker

GATHER_SECONDS = 3.0
"""How long the first ready actor waits for those that started with it, so that a few short jobs spread."""

FAILED_STARTS = 3
"""How many actors per place may die in a row while starting, before a run with no ready one gives up."""

RECOUNT_SECONDS = 2.0
"""How often the nodes are counted again."""

IDLE_SECONDS = 0.2


def live_nodes() -> list[Node]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def fit(channel: Channel, folder: Path) -> None:
    """Run the controller's jobs. It is the controller that ends this process."""
    allocation = channel.ask("allocation", live_nodes())
    os.environ.update(
        TUNE_MAX_PENDING_TRIALS_PG=str(10**9),  # the dispatcher sets the limit, which changes with the nodes
        TUNE_GLOBAL_CHECKPOINT_S=str(10**9),  # Tune's own record is never read
        TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1",
    )
    internals.survive_any_actor_failure()
    internals.leave_nothing_on_the_cluster(folder / "work")
    dispatcher = Dispatcher(channel)
    ray_tune.Tuner(
        ray_tune.with_resources(
            Worker, ray_tune.PlacementGroupFactory([{"CPU": allocation.cpus, "GPU": allocation.gpus}])
        ),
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
        self._places = self._requests = 0
        self._next_count = 0.0
        self._live: dict[str, JobMessage | None] = {}
        self._starting: set[str] = set()
        self._successors: list[JobMessage | None] = []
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
            message = self._successors.pop()
        elif len(self._live) < self._requests and len(self._live) < self._ask("demand"):
            message = None
            self._starting.add(trial)
        else:
            if not self._live:
                time.sleep(IDLE_SECONDS)  # with no actor to wait for, Tune's loop would spin
            return None
        self._live[trial] = message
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
        elif self._gathering(trial):
            return False
        ready = len(self._live) - len(self._starting)
        if ready > self._places:
            self._count_places()  # a node may have joined
        if ready > self._places:
            del self._live[trial]  # its place goes to another sweep
            return True
        if successor := self._ask("take"):
            self._successors.append(successor)
        elif ready <= self._ask("demand"):
            if not message:
                return False
            self._successors.append(None)
        del self._live[trial]
        return True

    def died(self, trial: str, report: str) -> None:
        if message := self._live.pop(trial, None):
            self._ask("lost", message.job, report)
        elif trial in self._starting:
            self._starting.remove(trial)
            self._failed_starts += 1
            hopeless = self._failed_starts >= FAILED_STARTS * max(1, self._requests)
            self._ask("failed_to_start", report, hopeless and self._live.keys() <= self._starting)

    def _count_places(self) -> None:
        self._places, self._requests = self._ask("places", self._cluster, live_nodes())
        self._next_count = time.monotonic() + RECOUNT_SECONDS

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
        # Tune sends a trial's config back with every report, so the checkpoint stays out of it.
        checkpoint = ray.put(message.checkpoint) if message.checkpoint else None
        return Assignment(
            replace(message, checkpoint=None), {n: self._shared[n] for n in numbers}, checkpoint
        )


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

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        internals.share_one_folder(trial)
        internals.forget_ended_trials(tune_controller)

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        if not self._dispatcher.heard(trial.trial_id, result):
            if self._dispatcher.pausing:
                internals.actor(trial).pause.remote()
            return self.CONTINUE
        internals.keep_freed_actor(tune_controller, self._dispatcher.has_successor)
        return self.STOP

    def on_trial_error(self, tune_controller: Any, trial: Trial) -> None:
        self._dispatcher.died(trial.trial_id, internals.pop_error(trial))

    def choose_trial_to_run(self, tune_controller: Any) -> None:
        """With no favourite, a freed actor goes to the newest trial, not to one whose actor is starting."""
