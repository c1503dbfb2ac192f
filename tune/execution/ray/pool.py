"""Keeps as many workers as a sweep can use, and as the cluster and the other sweeps leave it."""

import itertools
import re
import time
from dataclasses import dataclass, replace
from typing import Any

from seqml.devices import ANOTHER_BUILD
from seqml.errors import InputError
from tune.execution.fair_share import allocate_workers
from tune.execution.ray.driver_process import DriverProcess, last_line
from tune.execution.ray.resources import Allocation, Node, allot
from tune.execution.ray.retries import Retries
from tune.execution.ray.worker import installation
from tune.records.errors import RayError
from tune.records.jobs import Claim, Job, JobQueue, Launch, Resources
from tune.records.wording import clipped

RECOUNT_SECONDS = 2.0

SPARE_PLACES = 8
"""With `wait_for_nodes`, how many more workers are asked for than fit: an autoscaler acts on these."""

FAILED_STARTS = 3
"""How many workers per place may die in a row while starting, before a run with no ready one gives up."""

PATIENCE_SECONDS = 60.0

GRACE_SECONDS = 60.0
"""For a node with a usable card to join. If none has worked, later ones are seldom better, and cost money."""

LONGEST_REASON = 2_000
WAYS_OUT = f"Set resources.gpus=0 to use CPUs, {ANOTHER_BUILD}, or hide the card with CUDA_VISIBLE_DEVICES."
SAME_EVERYWHERE = "Install the same seqml on every node, then run the same command again."


@dataclass(eq=False)
class WorkerHandle:
    """An actor, as the sweep knows it. It keeps the share that it started with."""

    number: int
    share: Allocation
    node: str | None = None
    """None until it is ready."""
    job: Job | None = None


class Pool:
    """Starts and stops workers, and knows which are ready."""

    def __init__(
        self, queue: JobQueue, resources: Resources, launch: Launch, driver: DriverProcess, retries: Retries
    ) -> None:
        self._queue, self._launch, self._driver, self._retries = queue, launch, driver, retries
        self._installation = installation()
        self._waits = launch.wait_for_nodes or launch.patient
        self._allocation = self._share = self._allot(resources)
        self._cluster = driver.call("address")
        self.workers: dict[int, WorkerHandle] = {}
        self.fitting = 0
        """How many trials the cluster would hold."""
        self.has_run_a_trial = False
        self._avoided: set[str] = set()
        self._first_unusable: tuple[str, float] | None = None
        """What was wrong with the first card that could not be used, and when that was found."""
        self._numbers = itertools.count()
        self._places = self._requests = self._failed_starts = 0
        self._next_count = self._last_ready = time.monotonic()

    def idle(self) -> list[WorkerHandle]:
        return [worker for worker in self.workers.values() if worker.node and not worker.job]

    def resize(self, demand: int) -> None:
        """Stop and start workers. None is stopped in mid-trial, so a change takes effect as trials end."""
        share = replace(self._allocation, gpus=self._retries.larger_share or self._allocation.gpus)
        if share != self._share or time.monotonic() >= self._next_count:
            self._share = share
            self._count_places(demand)
        peers = []
        for worker in list(self.workers.values()):
            if worker.share == share and worker.node not in self._avoided:
                peers.append(worker)
            elif not worker.job:
                self.stop(worker)
        starting = [worker for worker in peers if not worker.node]
        ready = len(peers) - len(starting)
        for worker in self.idle()[: max(0, ready - min(self._places, demand))]:
            self.stop(worker)
            ready -= 1
        lacking = max(0, min(self._requests, demand) - ready)
        for worker in starting[lacking:]:
            self.stop(worker)
        for _ in range(lacking - len(starting)):
            number = next(self._numbers)
            self.workers[number] = WorkerHandle(number, share)
            self._driver.call("start", number, share, self._avoided)

    def stop(self, worker: WorkerHandle) -> None:
        del self.workers[worker.number]
        self._driver.call("stop", worker.number)

    def cancel(self, worker: WorkerHandle) -> None:
        """End its trial. It then says again that it is ready."""
        worker.node = None
        self._driver.call("cancel", worker.number)

    def avoid(self, worker: WorkerHandle, card: str, reason: str) -> None:
        """Give no more jobs to this worker's node, on whose card torch cannot compute."""
        text = f"torch cannot use {card}: {clipped(reason, LONGEST_REASON)}\n{WAYS_OUT}"
        if not self._launch.address:
            raise InputError(text)
        self._queue.note(f"A node gets no more trials, since {' '.join(text.split())}")
        self._first_unusable = self._first_unusable or (text, time.monotonic())
        self._avoided.add(str(worker.node))
        self._next_count = 0
        for other in [other for other in self.workers.values() if not other.node]:
            self.stop(other)

    def handle(self, worker: WorkerHandle, kind: str, values: list[Any]) -> None:
        """Take the news of a worker that has no job: it is ready, or has died."""
        if kind == "ready":
            worker.node, name, code = values
            if code != self._installation and self._launch.address:
                raise InputError(f"The node {name} has other seqml code than this one. {SAME_EVERYWHERE}")
            if code != self._installation:
                raise InputError(
                    "The seqml code was changed while the sweep ran. Run the same command again."
                )
            self._failed_starts = 0
            self._next_count = 0  # Its node may be new.
            return
        [report] = values
        self.stop(worker)
        if self._launch.address and (missing := re.search(r"(ModuleNotFound|Import)Error: (.*)", report)):
            node = re.search(r"\bip(?:=|: )([\w.:]+)", report)
            where = f"The node {node[1]}" if node else "A node"
            raise InputError(f"{where} cannot load seqml: {missing[2]}. {SAME_EVERYWHERE}")
        if not worker.node:
            self._failed_starts += 1
        if self._failed_starts >= FAILED_STARTS * max(1, self._requests) and not self._has_ready_workers():
            raise RayError(f"No worker could start: {last_line(report)}", report)

    def _has_ready_workers(self) -> bool:
        return any(worker.node for worker in self.workers.values())

    def _nodes(self) -> dict[str, Node]:
        return self._driver.call("nodes")

    def _allot(self, resources: Resources) -> Allocation:
        nodes = list(self._nodes().values())
        try:
            return allot(resources, nodes, wait=self._waits)
        except InputError as error:
            if self._launch.address and not self._waits:
                raise InputError(f"{error} If nodes will be added, use --wait-for-nodes.") from None
            if resources.gpus and not any(node.get("GPU") for node in nodes):
                raise InputError(f"{error} A GPU counts only if torch is a GPU build.") from None
            raise

    def _count_places(self, demand: int) -> None:
        """Decide how many workers to keep on the nodes that there are now, and how many to ask for."""
        nodes = [node for name, node in self._nodes().items() if name not in self._avoided]
        self._next_count = time.monotonic() + RECOUNT_SECONDS
        self.fitting = sum(map(self._allocation.places, nodes))
        self._places = fitting = sum(map(self._share.places, nodes))
        urgent = self._retries.larger_share > 0
        if urgent:
            demand = self._retries.promised(self._retries.larger_share)
            self._places = min(fitting, demand)
        if self._launch.address:
            workers = min(self._places, demand)
            ours = Claim(self._cluster, self._share.cpus, self._share.gpus, workers, urgent and workers > 0)
            claims = self._queue.claim(ours)
            cpus, gpus = (sum(node.get(kind, 0) for node in nodes) for kind in ("CPU", "GPU"))
            parts = allocate_workers(claims, cpus, gpus)
            self._places = next(part for claim, part in zip(claims, parts, strict=True) if claim is ours)
            urgent |= any(claim.urgent for claim in claims)
        # Spare workers would take the parts of a card as they come free.
        self._requests = self._places + (SPARE_PLACES if self._launch.wait_for_nodes and not urgent else 0)
        self._explain_wait(fitting)

    def _explain_wait(self, fitting: int) -> None:
        if not fitting:
            if self._first_unusable and not self.has_run_a_trial:
                text, since = self._first_unusable
                if not self._launch.wait_for_nodes or time.monotonic() - since >= GRACE_SECONDS:
                    raise InputError(f"No node is left for a trial, since {text}")
            if not self._waits:
                advice = " If nodes will come back, use --wait-for-nodes." if self._launch.address else ""
                raise RayError(f"Ray has lost every node that has {self._allocation} for a trial.{advice}")
            self._queue.note(f"Waiting for a node that has {self._allocation} for a trial")
        elif not self._places:
            self._queue.note("Waiting for its turn: other sweeps fill the cluster")
        elif self._has_ready_workers():
            self._last_ready = time.monotonic()
        elif self._launch.address and time.monotonic() - self._last_ready > PATIENCE_SECONDS:
            self._queue.note("Waiting for a worker: other jobs may be using the cluster's CPUs or GPUs")
