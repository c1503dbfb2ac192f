"""Hands a sweep's pending jobs to the runner, and stores what comes back."""

import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import TypeVar

from filelock import BaseFileLock

from seqml.errors import InputError
from seqml.runtime.curve_points import Point
from seqml.runtime.result import Checkpoint, Result
from seqml.runtime.revisions import has_other_weights, why_stale
from seqml.runtime.stages import SavedStage, StoredStages
from tune.execution.fail_fast import FailFast
from tune.execution.pending import Pending
from tune.execution.stage_cache import StageCache
from tune.monitoring.heartbeat import Heartbeat
from tune.monitoring.progress import Progress
from tune.monitoring.tensorboard import TensorBoard
from tune.records.errors import RayError
from tune.records.excerpt import Excerpt
from tune.records.jobs import Claim, Job, JobQueue, Launch, Resources
from tune.records.results import StoredResult
from tune.storage.cancelled import cancelled_cells
from tune.storage.reservations import reserve
from tune.storage.stage_files import StageFiles
from tune.storage.store import Store
from tune.storage.sweep_folder import SweepFolder

Made = TypeVar("Made", Result, Checkpoint)

POLL_SECONDS = 0.5
OTHER_SETUP = (
    "Some stored training is not reused. It comes from another processor, card, number of threads or "
    "release of seqml or a library, and would give other figures."
)


def run_on_ray(queue: JobQueue, resources: Resources, launch: Launch) -> int:
    from tune.execution.ray.dispatcher import run

    return run(queue, resources, launch)


def run_pending(
    pending: Pending,
    ended: Callable[[Job, StoredResult], None],
    store: Store,
    folder: SweepFolder,
    progress: Progress,
    launch: Launch,
) -> None:
    """Run the pending trials. Ray starts only if there is a trial for it."""
    tensorboard = TensorBoard(store, folder, pending.name)
    tensorboard.catch_up(pending.jobs, pending.results)
    with (
        Heartbeat(folder, progress.state) as heartbeat,
        TrialQueue(pending, ended, store, progress, heartbeat, tensorboard) as queue,
    ):
        try:
            while queue.remaining() and queue.wait_for_work():  # a cell may be resumed while Ray ends
                if launch.address:
                    queue.unlock()  # or a sweep that has all the workers could wait for this one's trial
                run_on_ray(queue, pending.plan.file.resources, launch)
        except RayError as error:
            raise _with_log(error, folder, launch.fresh) from None
        queue.explain_early_stop()
    if pending.searches and pending.wanted:  # they may have come upon further stored trials
        tensorboard.catch_up(pending.jobs, pending.results)


def _with_log(error: RayError, folder: SweepFolder, fresh: bool) -> RayError:
    command = "the same command without --fresh" if fresh else "the same command"
    message = f"{error}\nFinished trials and checkpoints are kept: run {command} to go on."
    if error.log:
        with suppress(InputError):  # a full disk may be why Ray failed
            folder.write("ray.log", error.log.encode(errors="backslashreplace"))
            message += f" Ray's log: {folder.path / 'ray.log'}"
    return RayError(message, error.log)


class TrialQueue:
    """The runner's `JobQueue`. It holds a trial's lock from offering it until its result is stored."""

    def __init__(
        self,
        pending: Pending,
        ended: Callable[[Job, StoredResult], None],
        store: Store,
        progress: Progress,
        heartbeat: Heartbeat,
        tensorboard: TensorBoard,
    ) -> None:
        self._pending = pending
        self._record = ended
        self._stage_cache = StageCache(StageFiles(store, pending.fresh), pending.plan.file.keep)
        self._waiting = deque(self._released())
        self._store = store
        self._folder = store.sweep(pending.plan.file.name)
        self._progress = progress
        self._heartbeat = heartbeat
        self._tensorboard = tensorboard
        self._printing: set[str] = set()
        self._setups: dict[str, set[str]] = {}
        self._locks: dict[str, BaseFileLock] = {}
        self._running: dict[str, Job] = {}
        self._checkpointed: set[str] = set()
        self._complete: set[str] = set()
        self._fail_fast = FailFast()
        self._said: set[str] = set()

    def __enter__(self) -> "TrialQueue":
        return self

    def __exit__(self, *_: object) -> None:
        self.unlock()

    def unlock(self) -> None:
        for trial_id in list(self._locks):
            self._locks.pop(trial_id).release()

    def wait_for_work(self) -> bool:
        """Return whether a runner is needed: other sweeps may be running all that is left."""
        while self._waiting and not self._claim_first():
            if self._waiting:
                self._progress.waiting()
                time.sleep(POLL_SECONDS)
        return bool(self._waiting)

    def explain_early_stop(self) -> None:
        if self._fail_fast.due and (self._waiting or self._pending.later()):
            command = "The same command without --fresh" if self._pending.fresh else "The same command"
            self.note(
                f"Stopped early: the first {self._fail_fast.failures} trials all failed alike "
                f"({self._fail_fast.error}). {command} now tries every trial."
            )

    def remaining(self) -> int:
        self._follow_cancellations()
        return 0 if self._fail_fast.due else len(self._waiting) + self._pending.later()

    def take(self) -> Job | None:
        if not self._claim_first():
            return None
        job = self._waiting.popleft()
        self._stage_cache.started(job, searching=bool(self._pending.later()))
        self._running[job.trial_id] = job
        return job

    def checkpoint(self, job: Job) -> Checkpoint | None:
        try:
            checkpoint = self._store.trial(job.trial_id).checkpoint(self._pending.fresh, job.config.nested())
            if checkpoint is None:
                return None
            if has_other_weights(checkpoint.provenance, job.config):
                raise ValueError("the weights that its backbone loads have changed")
            if reasons := "; ".join(why_stale(checkpoint.provenance, job.config)):
                raise ValueError(f"other seqml code made it ({reasons})")
        except ValueError as error:
            self.note(f"Trial {job.trial_id} starts afresh, without its checkpoint: {error}")
            return None
        self.note(f"Trial {job.trial_id} goes on from its checkpoint, at {checkpoint.fraction:.0%}")
        return checkpoint

    def stages(self, job: Job) -> StoredStages:
        stages = self._stage_cache.stages_for(job)
        if stages.saved:
            self._setups[job.trial_id] = {stage.setup for stage in stages.saved}
        return stages

    def staged(self, job: Job, stage: SavedStage) -> None:
        self._stage_cache.saved(job, stage)

    def progressed(self, job: Job, fraction: float, stalled: float = 0.0) -> None:
        self._progress.advanced(job, fraction, stalled)

    def wants(self, job: Job) -> bool:
        self._follow_cancellations()
        return self._pending.needs(job)

    def withdraw(self, job: Job) -> None:
        self._release_job(job)
        self._progress.dropped(job)
        self._pending.defer([job])

    def saved(self, job: Job, checkpoint: Checkpoint) -> None:
        folder = self._store.trial(job.trial_id)
        folder.save_checkpoint(self._marked(checkpoint))
        self._checkpointed.add(job.trial_id)
        if job.trial_id in self._complete:  # Its result has overtaken this checkpoint.
            folder.remove_checkpoint()

    def printed(self, job: Job, output: Excerpt) -> None:
        self._store.trial(job.trial_id).add_output(output, new_attempt=job.trial_id not in self._printing)
        self._printing.add(job.trial_id)

    def logged(self, job: Job, points: list[Point]) -> None:
        self._tensorboard.logged(job, points)

    def lost(self, job: Job, cause: str) -> None:
        self._printing.discard(job.trial_id)
        self._progress.dropped(job)
        self.note(f"Trial {job.trial_id} lost its worker: {cause}")

    def claim(self, claim: Claim) -> list[Claim]:
        return self._heartbeat.claim(claim)

    def note(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._progress.say(text)

    def finished(self, job: Job, result: Result) -> None:
        self._store.save_plugins(job.config.plugins)
        # A failure keeps the work that led up to it. A checkpoint that led nowhere may be its cause.
        keep = result.status == "failed" and job.trial_id in self._checkpointed
        if self._pending.plan.file.keep == "none":
            result = replace(result, weights=None)
        elif result.frozen_weights:
            reserve(self._store, self._folder, [f"files/{result.provenance['frozen']}"])
            self._store.save_frozen_weights(result.provenance["frozen"], result.frozen_weights)
        folder = self._store.trial(job.trial_id)
        stored = folder.save(self._marked(result), keep_checkpoint=keep)
        if not keep:
            self._complete.add(job.trial_id)
            folder.remove_checkpoint()  # One may have been written meanwhile.
        self._release_job(job)
        setups = {name.split("-")[1] for name in result.provenance.get("stages", ())}
        if (offered := self._setups.pop(job.trial_id, None)) and setups and setups.isdisjoint(offered):
            self.note(OTHER_SETUP)
        self._ended(job, stored, reused=bool(result.provenance.get("reused")))
        if sample := self._fail_fast.ended(job, stored, self._running.values(), self._waiting):
            self._waiting = deque(dict.fromkeys([*sample, *self._waiting]))

    def _marked(self, made: Made) -> Made:
        fresh = self._pending.fresh
        return replace(made, provenance=made.provenance | {"fresh": fresh}) if fresh else made

    def _released(self) -> list[Job]:
        return self._stage_cache.add(self._pending.release())

    def _release_job(self, job: Job) -> None:
        self._stage_cache.stopped(job)
        self._checkpointed.discard(job.trial_id)
        self._printing.discard(job.trial_id)
        self._locks.pop(job.trial_id).release()
        del self._running[job.trial_id]

    def _follow_cancellations(self) -> None:
        before, cells = self._pending.cancelled, cancelled_cells(self._folder)
        if cells == before:
            return
        for cell in sorted(cells ^ before):
            self._progress.say(f"Cell {cell} is {'cancelled' if cell in cells else 'taken up again'}")
        self._pending.cancel(cells)
        self._pending.defer(self._waiting)
        self._waiting = deque(self._released())
        for trial_id in self._locks.keys() - self._running.keys():
            self._locks.pop(trial_id).release()

    def _ended(
        self, job: Job, result: StoredResult, *, elsewhere: bool = False, reused: bool = False
    ) -> None:
        self._follow_cancellations()
        self._progress.finished(job, result, elsewhere=elsewhere, reused=reused)
        self._record(job, result)
        self._tensorboard.ended(job, result)
        self._stage_cache.ended(job)
        self._waiting.extend(self._released())

    def _claim_first(self) -> bool:
        """Bring a job that is ours to run to the front of the queue, if there is one."""
        self._follow_cancellations()
        busy = 0  # at the back of the queue, since other sweeps run them
        for _ in range(len(self._waiting)):
            # The rest may have been cancelled meanwhile, or be waiting for what is being trained.
            position = self._stage_cache.choose(islice(self._waiting, max(0, len(self._waiting) - busy)))
            if position is None:
                break
            job = self._waiting[position]
            del self._waiting[position]
            self._waiting.appendleft(job)
            if job.trial_id in self._locks:
                return True
            lock = self._store.trial(job.trial_id).lock()
            if lock is None:
                self._waiting.rotate(-1)
                busy += 1
                continue
            self._locks[job.trial_id] = lock
            lookup = self._pending.look_up_again(job)
            if lookup.result is None:
                if lookup.failed:
                    # The user has seen it fail, and asks again: stopping again would block the rest for ever.
                    self._fail_fast.rule_out()
                if lookup.fault:
                    self.note(f"Trial {job.trial_id} runs again: {lookup.fault}")
                return True
            self._locks.pop(job.trial_id).release()
            self._ended(self._waiting.popleft(), lookup.result, elsewhere=True)
        return False
