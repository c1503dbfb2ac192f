"""Run what a plan needs and the store lacks."""

import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress

from seqml.errors import InputError
from tune.analysis.sweep_results import SweepResults, tabulate
from tune.execution.launch_paths import record_launch_paths
from tune.execution.pending import Pending
from tune.execution.reserving import reserve_from_now, reserve_what_is_left
from tune.execution.trial_queue import run_pending
from tune.monitoring.progress import Progress
from tune.monitoring.trackers import Tracker
from tune.planning.plan import Plan
from tune.records.jobs import Job, Launch
from tune.records.manifest import Manifest
from tune.records.results import StoredResult
from tune.records.wording import printable
from tune.render.exports import write_csv_files
from tune.render.report.writing import write_report
from tune.storage.cancelled import resume_cells
from tune.storage.collection import collect_stages
from tune.storage.reservations import store_lock
from tune.storage.store import Store
from tune.storage.sweep_folder import SweepFolder

FREE_SECONDS = 2.0
WRITING_SHARE = 0.05
"""Rewriting the manifest may take that long, and then this share of the run: a large one lags a little."""


class Recorder:
    """A writer that updates the manifest and the trackers as results arrive and searches propose points."""

    def __init__(self, pending: Pending, folder: SweepFolder, trackers: Sequence[Tracker]) -> None:
        self._pending = pending
        self._folder = folder
        self._revision = pending.revision
        self._began = time.monotonic()
        self._spent = 0.0
        self._trackers = trackers
        self._track(pending.results)

    def ended(self, job: Job, result: StoredResult) -> None:
        self._pending.ended(job, result)
        self._pending.refuse_stale()
        self._folder.pin(pins := self._pending.new_pins())
        self._track(pins)
        now = time.monotonic()
        affordable = self._spent <= FREE_SECONDS + WRITING_SHARE * (now - self._began)
        if self._revision != self._pending.revision and affordable:
            self._revision = self._pending.revision
            self._folder.update(self._pending.manifest())
            self._spent += time.monotonic() - now

    def _track(self, trial_ids: Iterable[str]) -> None:
        for tracker in self._trackers:
            for trial_id in trial_ids:
                job = self._pending.jobs[trial_id]
                tracker.send(job, self._pending.results[trial_id], self._pending.name(job))


def run_sweep(plan: Plan, store: Store, launch: Launch) -> SweepResults:
    """Bring the store up to the plan. The tables and the report are written however the run ends."""
    folder = store.sweep(plan.file.name)
    with ExitStack() as running:
        with store_lock(store, waiting=lambda: print("Waiting for seqml gc to end", file=sys.stderr)):
            pending = Pending(plan, store, launch.stale, launch.fresh)
            pending.refuse_stale()
            running.enter_context(folder.locked())
            manifest = _begin(pending, store, folder, launch)
        trackers = [running.enter_context(Tracker(name, store, folder)) for name in plan.file.log_to]
        sweep = None
        try:
            try:
                with Progress(pending) as progress:
                    for note in pending.notes():
                        progress.say(note, "yellow")
                    recorder = Recorder(pending, folder, trackers)
                    run_pending(pending, recorder.ended, store, folder, progress, launch)
            finally:
                if pending.wanted:
                    folder.update(manifest := pending.manifest())
                sweep = tabulate(store, folder, manifest, pending.results)
                write_csv_files(sweep)
                reserve_what_is_left(pending, store, folder)
            _remove_stages(store, manifest)
            write_report(sweep, unless_current=True)
        except BaseException as stop:
            # The service, whose runs are the patient ones, draws a report when it is asked for one.
            if sweep and not launch.patient:
                _report_so_far(sweep, stop)
            raise
    return sweep


def _begin(pending: Pending, store: Store, folder: SweepFolder, launch: Launch) -> Manifest:
    plan = pending.plan
    if pending.wanted:
        store.check_writable()
    manifest, earlier = pending.manifest(), pending.earlier
    if pending.replaces or not (
        earlier and earlier.cells == manifest.cells and folder.is_of(plan.file.document)
    ):
        folder.archive(earlier)
    if not launch.keeps_cancelled:
        resume_cells(folder)
    folder.begin(plan.file.document, manifest, earlier)
    record_launch_paths(plan, store)
    reserve_from_now(pending, store, folder)
    return manifest


def _remove_stages(store: Store, manifest: Manifest) -> None:
    try:
        if manifest.keep != "stages":
            collect_stages(store, manifest.results)
    except InputError as error:
        print(printable(f"The sweep's stages stay until `seqml gc` can run: {error}"), file=sys.stderr)


def _report_so_far(sweep: SweepResults, stop: BaseException) -> None:
    """Write a report of an unfinished sweep.

    A further signal ends it, and no fault of its own hides why the sweep stopped.
    """
    if isinstance(stop, KeyboardInterrupt):
        with suppress(OSError):
            print("Writing a report of what there is. Press Ctrl-C again to skip it.", file=sys.stderr)
    with suppress(Exception):
        write_report(sweep, unless_current=True)
