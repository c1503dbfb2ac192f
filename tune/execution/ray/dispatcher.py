"""Gives the queue's jobs to workers, and tells the queue what comes of them."""

import resource
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace

import numpy as np

from seqml.data.dataset import Dataset
from seqml.plugins.assets import Asset
from seqml.runtime.curve_points import Point
from seqml.runtime.provenance import provenance
from seqml.runtime.result import Result
from tune.execution import pause
from tune.execution.blame import locate_error
from tune.execution.garbage import release_memory
from tune.execution.ray import stalls
from tune.execution.ray.channel import Parcel, Ticket
from tune.execution.ray.checkpoint_writer import CheckpointWriter
from tune.execution.ray.driver_process import DriverProcess, driver_process
from tune.execution.ray.pool import Pool, WorkerHandle
from tune.execution.ray.resources import Allocation
from tune.execution.ray.retries import ATTEMPTS, Retries
from tune.execution.ray.trial_process import Assignment
from tune.execution.ray.worker import Event
from tune.records.excerpt import Excerpt
from tune.records.jobs import Job, JobQueue, Launch, Resources
from tune.records.wording import clipped, duration
from tune.storage.result_file import LONGEST_ERROR, LONGEST_TRACEBACK

SETTLE_SECONDS = 2.0
"""No job starts so soon after a worker's death, since Ray may still be killing for lack of memory."""

NODE_LOST = "its node was lost"
CAUSES = {"low on memory": "the machine ran out of memory", "node has died": NODE_LOST}
"""By Ray's words for a worker's death."""
UNKNOWN_CAUSE = "it crashed or was killed, as by a memory limit"


def run(queue: JobQueue, resources: Resources, launch: Launch) -> int:
    """Run the queue's jobs on Ray, until none remains and none is running. Return how many fit at once.

    InputError if the cluster cannot be joined or does not suit; RayError if Ray itself fails. These, and
    whatever the queue or a signal handler raises, come through once our processes and files are gone.
    """
    if not queue.remaining():
        return 0
    release_memory()
    _allow_more_open_files()
    with ExitStack() as cleanup, driver_process(launch.address) as driver:
        writer = CheckpointWriter(queue, driver, launch)
        cleanup.callback(writer.close)  # after the driver's end, which releases a waiting fetch
        return Dispatcher(queue, resources, launch, driver, writer).run()


@dataclass
class Attempt:
    """A job's latest attempt."""

    share: Allocation
    started: float
    """When it would have started, had it run without a break."""
    fraction: float


class Dispatcher:
    """Has a method `_on_KIND` for each kind of event that a worker reports of its job."""

    def __init__(
        self,
        queue: JobQueue,
        resources: Resources,
        launch: Launch,
        driver: DriverProcess,
        writer: CheckpointWriter,
    ) -> None:
        self._queue, self._resources, self._launch = queue, resources, launch
        self._driver, self._writer = driver, writer
        self._retries = Retries[Job]()
        self._pool = Pool(queue, resources, launch, driver, self._retries)
        self._attempts: dict[Job, Attempt] = {}
        """Of the jobs that the queue has given and not yet heard the end of."""
        self._objects: dict[Dataset | Asset, str] = {}
        self._stalled: set[Job] = set()
        self._settled_at = 0.0

    def run(self) -> int:
        while demand := self._demand():
            self._pool.resize(demand)
            for worker in self._pool.idle():
                if not (job := self._next_job()):
                    break
                self._start(worker, job)
            for number, events in self._driver.call("reports"):
                if number in self._pool.workers:  # Another's report may have had it stopped.
                    self._handle(self._pool.workers[number], events)
            self._writer.check()
        if self._unfinished():
            raise pause.Paused
        return self._pool.fitting

    def _handle(self, worker: WorkerHandle, events: list[Event]) -> None:
        for kind, *values in events:
            if worker.job:
                getattr(self, f"_on_{kind}")(worker, worker.job, *values)
            else:
                self._pool.handle(worker, kind, values)

    def _demand(self) -> int:
        """Return how many workers could still be of use."""
        return self._retries.running if pause.requested.is_set() else self._unfinished()

    def _unfinished(self) -> int:
        return len(self._attempts) + self._queue.remaining()

    def _next_job(self) -> Job | None:
        if pause.requested.is_set() or time.monotonic() < self._settled_at:
            return None
        job = self._retries.first()
        if not job and self._retries.admits_new and self._queue.remaining():
            job = self._queue.take()
        return job or self._retries.last()

    def _start(self, worker: WorkerHandle, job: Job) -> None:
        last = self._queue.checkpoint(job)
        seconds, fraction = (last.seconds, last.fraction) if last else (0.0, 0.0)
        worker.job, self._attempts[job] = job, Attempt(worker.share, time.monotonic() - seconds, fraction)
        self._retries.started(job)
        self._queue.progressed(job, fraction)
        assignment = Assignment(
            worker.share, self._launch.checkpoint_seconds, self._resources.time_limit, stalls.STALL_SECONDS
        )
        parcel = Parcel.of((replace(job, datasets={}), last, self._queue.stages(job)))
        inputs = {name: self._put(dataset) for name, dataset in job.datasets.items()}
        inputs |= {asset.digest: self._put(asset) for asset in job.config.plugins.assets.values()}
        self._driver.call("run", worker.number, assignment, parcel, inputs)

    def _put(self, source: Dataset | Asset) -> str:
        """Put a data set or files in Ray's object store, once for all jobs, and return their id there."""
        if source not in self._objects:
            content = Parcel.of(source.read()) if isinstance(source, Asset) else _with_plain_arrays(source)
            self._objects[source] = self._driver.call("put", content)
        return self._objects[source]

    # What a worker reports while its job runs.

    def _on_progressed(self, worker: WorkerHandle, job: Job, fraction: float, stalled: float) -> None:
        if not self._queue.wants(job):
            self._cut_short(worker, job)
            self._retries.ended(job)
            del self._attempts[job]
            self._pool.cancel(worker)
            self._queue.withdraw(job)
            return
        attempt = self._attempts[job]
        attempt.fraction = max(attempt.fraction, fraction)  # a trial says 0 while it loads a checkpoint
        self._queue.progressed(job, attempt.fraction, stalled)
        if pause.requested.is_set():
            self._driver.call("pause", worker.number)

    def _on_printed(self, worker: WorkerHandle, job: Job, output: Excerpt) -> None:
        self._queue.printed(job, output)

    def _on_logged(self, worker: WorkerHandle, job: Job, points: list[Point]) -> None:
        self._queue.logged(job, points)

    def _on_saved(self, worker: WorkerHandle, job: Job, ticket: Ticket) -> None:
        self._pool.has_run_a_trial = True
        self._writer.add(job, ticket)

    def _on_staged(self, worker: WorkerHandle, job: Job, ticket: Ticket) -> None:
        if stage := self._driver.fetch(ticket):
            self._queue.staged(job, stage)

    def _on_warned(self, worker: WorkerHandle, job: Job, reason: str) -> None:
        method = job.config.flat().get("method", "A trial")
        self._note(f"{method} runs without checkpoints, and starts afresh if it is interrupted: {reason}")

    def _on_stalled(self, worker: WorkerHandle, job: Job, seconds: float, where: str) -> None:
        if job not in self._stalled:
            self._stalled.add(job)
            place = f" It is in {where}." if where else ""
            self._note(
                f"Trial {job.trial_id} has made no progress for {duration(seconds)}.{place} "
                "The sweep waits for it; resources.time_limit ends such trials."
            )

    # How an attempt ends.

    def _on_finished(self, worker: WorkerHandle, job: Job, ticket: Ticket) -> None:
        if result := self._driver.fetch(ticket):
            self._writer.drop(job)
            worker.job = None
            self._finish(job, result)
        else:
            self._on_died(worker, job, "Its result was lost with its worker")

    def _on_failed(self, worker: WorkerHandle, job: Job, error: str, traceback: str) -> None:
        self._cut_short(worker, job)
        self._fail(job, error, traceback)

    def _on_paused(self, worker: WorkerHandle, job: Job) -> None:
        self._cut_short(worker, job)
        self._retries.ended(job)

    def _on_crowded(self, worker: WorkerHandle, job: Job) -> None:
        """The job has found no room on a card that it shares."""
        self._cut_short(worker, job)
        share = self._retries.crowded(job, worker.share.gpus)
        larger = "a whole GPU" if share == 1 else f"{share:g} of a GPU"
        self._queue.lost(job, f"its GPU ran out of memory. It will go on with {larger}")

    def _on_unusable(self, worker: WorkerHandle, job: Job, card: str, reason: str) -> None:
        """The job has not begun, since torch cannot compute on its card."""
        self._cut_short(worker, job)
        self._pool.avoid(worker, card, reason)
        self._retries.put_back(job)
        self._queue.lost(job, f"torch cannot use {card}")

    def _on_died(self, worker: WorkerHandle, job: Job, report: str) -> None:
        cause = next((cause for sign, cause in CAUSES.items() if sign in report), UNKNOWN_CAUSE)
        if self._driver.call("had_begun", worker.number):
            self._on_crashed(worker, job, report, killed=cause != NODE_LOST, cause=cause)
        else:
            self._retries.put_back(job)
        self._pool.stop(worker)
        self._settled_at = time.monotonic() + SETTLE_SECONDS

    def _on_crashed(
        self, worker: WorkerHandle, job: Job, report: str, killed: bool, cause: str = UNKNOWN_CAUSE
    ) -> None:
        """Retry or fail the job. A kill counts as lack of memory, since Ray cannot see every limit."""
        self._cut_short(worker, job)
        if self._retries.died(job, for_memory=killed):
            plan = ". It will run alone, when no other trial can" if self._retries.runs_alone(job) else ""
            self._queue.lost(job, cause + plan)
        else:
            self._fail(job, f"its worker died {ATTEMPTS} times: {cause}", report)

    def _cut_short(self, worker: WorkerHandle, job: Job) -> None:
        worker.job = None
        if self._writer.flush(job):
            self._retries.saved(job)

    def _fail(self, job: Job, error: str, traceback: str) -> None:
        attempt = self._attempts[job]
        error, traceback = locate_error(error, traceback, job.config.code)
        result = Result(
            trial_id=job.trial_id,
            status="failed",
            config=job.config.nested(),
            seed=job.seed,
            provenance=provenance(job.config, job.datasets, attempt.share.device, attempt.share.threads),
            seconds=time.monotonic() - attempt.started,
            error=error,
            traceback=traceback,
        )
        self._finish(job, result)

    def _finish(self, job: Job, result: Result) -> None:
        self._pool.has_run_a_trial = True
        self._retries.ended(job)
        del self._attempts[job]
        error = result.error and clipped(result.error, LONGEST_ERROR)
        traceback = result.traceback and clipped(result.traceback, LONGEST_TRACEBACK)
        self._queue.finished(job, replace(result, error=error, traceback=traceback))

    def _note(self, text: str) -> None:
        self._queue.note(clipped(text, LONGEST_ERROR))


def _allow_more_open_files() -> None:
    """Raise this process's limit, which is often 1,024, since each running trial has a lock."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 2**16)), hard))


def _with_plain_arrays(dataset: Dataset) -> Dataset:
    """Return it without memory maps, which would be pickled as copies."""
    splits = {name: replace(x, images=np.ascontiguousarray(x.images)) for name, x in dataset.splits.items()}
    return replace(dataset, splits=splits)
