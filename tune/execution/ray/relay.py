"""The controller's side of a run: answers the driver's questions from the job queue."""

import itertools
import pickle
import re
import time
from dataclasses import dataclass, replace

import numpy as np

from seqml.data.dataset import Dataset
from seqml.errors import InputError
from seqml.plugins.assets import Asset
from seqml.runtime.curve_points import Point
from seqml.runtime.provenance import provenance
from seqml.runtime.result import Checkpoint, Result
from seqml.runtime.stages import SavedStage
from tune.execution import pause
from tune.execution.blame import blamed
from tune.execution.fair_share import deal
from tune.execution.ray.channel import JobMessage, installation
from tune.execution.ray.driver_process import driver_process, last_line
from tune.execution.ray.resources import Allocation, Node, allot
from tune.execution.ray.retries import ATTEMPTS, Retries
from tune.execution.ray.stalls import STALL_SECONDS
from tune.execution.ray.unusable import UnusableGpus
from tune.records.errors import RayError
from tune.records.excerpt import Excerpt
from tune.records.jobs import Claim, Job, JobQueue, Launch, Resources
from tune.records.wording import clipped, duration

SPARE_PLACES = 8
"""With `wait_for_nodes`, how many more workers are asked for than fit: an autoscaler acts on these."""

PATIENCE_SECONDS = 60.0

LONGEST_LINE = 1_000
LONGEST_TRACEBACK = 20_000

NO_MEMORY = "the machine ran out of memory"
CAUSES = {"low on memory": NO_MEMORY, "node has died": "its node was lost"}
UNKNOWN_CAUSE = "it crashed or was killed, as by a memory limit"
KILLED = re.compile(r"signal 9\b|SIGKILL")
"""How the kernel enforces a limit that Ray's monitor does not see, such as that of a SLURM job."""

SAME_EVERYWHERE = "Install the same seqml on every node, then run the same command again."


def run(queue: JobQueue, resources: Resources, launch: Launch | None = None) -> int:
    """Run the queue's jobs on Ray, until none remains and none is running. Returns how many fit at once.

    InputError if the cluster cannot be joined or does not suit; RayError if Ray itself fails. These, and
    whatever the queue or a signal handler raises, come through once our processes and files are gone.
    """
    launch = launch or Launch()
    relay = Relay(queue, resources, launch)
    if relay.demand():
        with driver_process(launch.address) as channel:
            while relay.demand():
                question, arguments = channel.receive()
                channel.send(getattr(relay, question)(*arguments))
    if relay.pausing() and relay.unfinished():
        raise pause.Paused
    return relay.fitting


@dataclass
class Taken:
    """A job that the queue has given and not yet heard the end of."""

    job: Job
    share: Allocation
    """That of its latest attempt."""
    started: float = 0.0
    """When it would have started, had it run without a break."""
    fraction: float = 0.0
    has_stalled: bool = False


class Relay:
    """Each public method is a question that the driver may ask."""

    def __init__(self, queue: JobQueue, resources: Resources, launch: Launch) -> None:
        self._queue = queue
        self._launch = launch
        self._waits = launch.wait_for_nodes or launch.patient
        self._installation = installation()
        self._heard = time.monotonic()
        self._resources = resources
        self._allocation: Allocation
        self.fitting = 0
        self._numbers = itertools.count()
        self._taken: dict[int, Taken] = {}
        self._retries = Retries()
        self._unusable = UnusableGpus(launch)
        self._shared: list[Dataset | Asset] = []

    def allocation(self, nodes: list[Node]) -> Allocation:
        try:
            self._allocation = allot(self._resources, nodes, wait=self._waits)
        except InputError as error:
            if self._launch.address and not self._waits:
                raise InputError(f"{error} If nodes will be added, use --wait-for-nodes.") from None
            if self._resources.gpus and not any(node.get("GPU") for node in nodes):
                raise InputError(f"{error} A GPU counts only if torch is a GPU build.") from None
            raise
        return self._allocation

    def share(self) -> Allocation:
        """What a worker must have to be given a job now."""
        return replace(self._allocation, gpus=self._retries.larger_share or self._allocation.gpus)

    def places(self, cluster: str, nodes: list[Node]) -> tuple[int, int]:
        """How many workers to keep on the nodes that there are now, and how many to ask for."""
        self.fitting = sum(map(self._allocation.places, nodes))
        fitting = sum(map(self.share().places, nodes))
        places = self._fair_part(cluster, nodes, fitting) if self._launch.address else fitting
        if not fitting:
            self._unusable.no_node_fits()
            if not self._waits:
                advice = " If nodes will come back, use --wait-for-nodes." if self._launch.address else ""
                raise RayError(f"Ray has lost every node that has {self._allocation} for a trial.{advice}")
            self._queue.note(f"Waiting for a node that has {self._allocation} for a trial")
        elif not places:
            self._queue.note("Waiting for its turn: other sweeps fill the cluster")
        elif self._launch.address and time.monotonic() - self._heard > PATIENCE_SECONDS:
            self._queue.note("Waiting for a worker: other jobs may be using the cluster's CPUs or GPUs")
        if larger := self._retries.larger_share:
            return places, min(places, self._retries.promised(larger))
        return places, places + SPARE_PLACES * self._launch.wait_for_nodes

    def installation(self) -> str:
        return self._installation

    def refused(self, reason: str) -> None:
        """The installed Ray will not do, or the cluster cannot be joined."""
        raise InputError(reason)

    def foreign(self, node: str) -> None:
        """A worker has other code than ours."""
        if self._launch.address:
            raise InputError(f"The node {node} has other seqml code than this one. {SAME_EVERYWHERE}")
        raise InputError("The seqml code was changed while the sweep ran. Run the same command again.")

    def failed_to_start(self, report: str, hopeless: bool) -> None:
        if self._launch.address and (missing := re.search(r"(ModuleNotFound|Import)Error: (.*)", report)):
            node = re.search(r"\bip(?:=|: )([\w.:]+)", report)
            where = f"The node {node[1]}" if node else "A node"
            raise InputError(f"{where} cannot load seqml: {missing[2]}. {SAME_EVERYWHERE}")
        if hopeless:
            raise RayError(f"No worker could start: {last_line(report)}", report)

    def demand(self) -> int:
        """How many workers could still be of use."""
        return self._retries.running if self.pausing() else self.unfinished()

    def unfinished(self) -> int:
        return len(self._taken) + self._queue.remaining()

    def pausing(self) -> bool:
        return pause.requested.is_set()

    def paused(self, number: int) -> None:
        """The job's process has ended, straight after its checkpoint."""
        self._retries.ended(number)

    def take(self) -> JobMessage | None:
        """A job for a worker that is ready now."""
        self._heard, share = time.monotonic(), self.share()
        number = None if self.pausing() else self._next()
        if number is None:
            return None
        self._retries.started(number)
        taken = self._taken[number]
        job, taken.share = taken.job, share
        last = self._queue.checkpoint(job)
        taken.started = time.monotonic() - (last.seconds if last else 0.0)
        taken.fraction = last.fraction if last else 0.0
        self._queue.progressed(job, taken.fraction)
        datasets = {name: self._number(dataset) for name, dataset in job.datasets.items()}
        assets = {asset: self._number(asset) for asset in job.config.plugins.assets.values()}
        call = pickle.dumps((job.config, job.seed, job.pilot))
        every, limit = self._launch.checkpoint_seconds, self._resources.time_limit
        # A GPU's libraries choose their kernels by the memory that is free, and remember their choices.
        shares = not (job.config.draws_globally or assets or share.gpus or job.pilot)
        stages = self._queue.stages(job)
        return JobMessage(
            number, call, datasets, assets, share, every, last, limit, STALL_SECONDS, shares, stages
        )

    def shared(self, number: int) -> Dataset | dict[str, np.ndarray]:
        """A data set or files as plain arrays, which are all that processes share without a copy."""
        if isinstance(dataset := self._shared[number], Asset):
            return {name: np.frombuffer(content, np.uint8) for name, content in dataset.read().items()}
        splits = {
            name: replace(split, images=np.ascontiguousarray(split.images))
            for name, split in dataset.splits.items()
        }
        return replace(dataset, splits=splits)

    def progressed(self, number: int, fraction: float, stalled: float) -> bool:
        """Whether the job is to go on."""
        self._heard = time.monotonic()
        taken = self._taken[number]
        if self._queue.withdraw(taken.job):
            self._retries.ended(number)
            del self._taken[number]
            return False
        taken.fraction = max(taken.fraction, fraction)  # a worker says 0 while it loads a checkpoint
        self._queue.progressed(taken.job, taken.fraction, stalled)
        return True

    def stalled(self, number: int, seconds: float, where: str) -> None:
        taken = self._taken[number]
        if not taken.has_stalled:
            taken.has_stalled = True
            place = f" It is in {where}." if where else ""
            self._note(
                f"Trial {taken.job.trial_id} has made no progress for {duration(seconds)}.{place} "
                "The sweep waits for it; resources.time_limit ends such trials."
            )

    def saved(self, number: int, checkpoint: Checkpoint) -> None:
        self._unusable.some_work = True
        self._retries.saved(number)
        self._queue.saved(self._taken[number].job, checkpoint)

    def staged(self, number: int, stage: SavedStage) -> None:
        self._queue.staged(self._taken[number].job, stage)

    def printed(self, number: int, output: Excerpt) -> None:
        self._queue.printed(self._taken[number].job, output)

    def logged(self, number: int, points: list[Point]) -> None:
        self._queue.logged(self._taken[number].job, points)

    def warned(self, number: int, reason: str) -> None:
        method = self._taken[number].job.config.flat().get("method", "A trial")
        self._note(f"{method} runs without checkpoints, and starts afresh if it is interrupted: {reason}")

    def finished(self, number: int, result: Result) -> None:
        self._unusable.some_work = True
        self._retries.ended(number)
        error = result.error and clipped(result.error, LONGEST_LINE)
        traceback = result.traceback and clipped(result.traceback, LONGEST_TRACEBACK)
        self._queue.finished(self._taken.pop(number).job, replace(result, error=error, traceback=traceback))

    def failed(self, number: int, error: str, traceback: str) -> None:
        taken = self._taken[number]
        job = taken.job
        error, traceback = blamed(error, traceback, job.config.code)
        result = Result(
            trial_id=job.trial_id,
            status="failed",
            config=job.config.nested(),
            seed=job.seed,
            provenance=provenance(
                job.config, job.datasets, self._allocation.device, self._allocation.threads
            ),
            seconds=time.monotonic() - taken.started,
            error=error,
            traceback=traceback,
        )
        self.finished(number, result)

    def lost(self, number: int, report: str) -> None:
        """The job's process or its worker has died; `report` is what is known of the cause."""
        cause = next((cause for sign, cause in CAUSES.items() if sign in report), UNKNOWN_CAUSE)
        if self._retries.died(number, for_memory=cause == NO_MEMORY or bool(KILLED.search(report))):
            plan = ". It will run alone, when no other trial can" if self._retries.runs_alone(number) else ""
            self._queue.lost(self._taken[number].job, cause + plan)
        else:
            self.failed(number, f"its worker died {ATTEMPTS} times: {cause}", report)

    def crowded(self, number: int) -> None:
        """The job has found no room on a card that it shares."""
        taken = self._taken[number]
        share = self._retries.crowded(number, taken.share.gpus)
        larger = "a whole GPU" if share == 1 else f"{share:g} of a GPU"
        self._queue.lost(taken.job, f"its GPU ran out of memory. It will go on with {larger}")

    def unusable(self, number: int, card: str, reason: str) -> None:
        """The job has not begun, since torch cannot compute on its card. The driver avoids that node."""
        self._queue.note(self._unusable.found(card, reason))
        self._retries.put_back(number)
        self._queue.lost(self._taken[number].job, f"torch cannot use {card}")

    def _note(self, text: str) -> None:
        self._queue.note(clipped(text, LONGEST_LINE))

    def _fair_part(self, cluster: str, nodes: list[Node], fitting: int) -> int:
        share, larger = self.share(), self._retries.larger_share
        workers = min(fitting, self._retries.promised(larger) if larger else self.demand())
        own = Claim(cluster, share.cpus, share.gpus, workers, urgent=bool(larger and workers))
        claims = self._queue.claim(own)
        dealt = deal(claims, *(sum(node.get(kind, 0) for node in nodes) for kind in ("CPU", "GPU")))
        return next(workers for claim, workers in zip(claims, dealt, strict=True) if claim is own)

    def _next(self) -> int | None:
        if (number := self._retries.first()) is not None:
            return number
        if self._retries.admits_new and self._queue.remaining() and (job := self._queue.take()):
            number = next(self._numbers)
            self._taken[number] = Taken(job, self.share())
            return number
        return self._retries.last()

    def _number(self, shared: Dataset | Asset) -> int:
        if shared not in self._shared:
            self._shared.append(shared)
        return self._shared.index(shared)
