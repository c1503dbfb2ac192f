"""Run what a plan needs and the store lacks."""

import time

from seqml.errors import InputError
from tune.feed import run_agenda
from tune.jobs import Job, Launch
from tune.plan import Plan
from tune.progress import Progress
from tune.report.writing import write_report
from tune.stock import Stock
from tune.store import Record, Store
from tune.sweepfolder import SweepFolder
from tune.tables import Tables, write_tables

FREE_SECONDS = 2.0
WRITING_SHARE = 0.05
"""Rewriting the manifest may take that long, and then this share of the run: a large one lags a little."""


class RecordedAgenda:
    """Keeps the manifest abreast of the points that searches propose."""

    def __init__(self, stock: Stock, folder: SweepFolder) -> None:
        self.release, self.later = stock.release, stock.later
        self._stock = stock
        self._folder = folder
        self._revision = stock.revision
        self._began = time.monotonic()
        self._spent = 0.0

    def ended(self, job: Job, record: Record) -> None:
        self._stock.ended(job, record)
        now = time.monotonic()
        affordable = self._spent <= FREE_SECONDS + WRITING_SHARE * (now - self._began)
        if self._revision != self._stock.revision and affordable:
            self._revision = self._stock.revision
            self._folder.update(self._stock.manifest())
            self._spent += time.monotonic() - now


def run_sweep(plan: Plan, store: Store, launch: Launch) -> Tables:
    """Bring the store up to the plan. The tables are written however the run ends."""
    stale = launch.stale
    if stale not in (None, "reuse", "rerun"):
        raise InputError(f"stale must be 'reuse' or 'rerun', not {stale!r}")
    stock = Stock(plan, store, stale)
    stock.refuse_stale()
    folder = store.sweep(plan.file.name)
    with folder.locked():
        if stock.wanted:
            store.check_writable()
        manifest = stock.manifest()
        folder.begin(plan.file.document, manifest, superseding=stale == "rerun" and bool(stock.stale))
        try:
            with Progress(stock) as progress:
                run_agenda(
                    RecordedAgenda(stock, folder), store, folder, progress, plan.file.resources, launch
                )
        finally:
            if stock.courses and stock.wanted:
                manifest = stock.manifest()
                folder.update(manifest)
            tables = write_tables(store, manifest, stock.results)
        write_report(tables, unless_current=True)
    return tables
