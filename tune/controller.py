"""Run what a plan needs and the store lacks."""

import time

from tune.feed import run_agenda
from tune.jobs import Job, Launch
from tune.plan import Plan
from tune.progress import Progress
from tune.records.results import StoredResult
from tune.report.writing import write_report
from tune.stock import Stock
from tune.store import Store
from tune.sweepfolder import SweepFolder
from tune.tables import Tables, write_tables

FREE_SECONDS = 2.0
WRITING_SHARE = 0.05
"""Rewriting the manifest may take that long, and then this share of the run: a large one lags a little."""


class Recorder:
    """Keeps the manifest abreast of the results that arrive, and of the points that searches propose."""

    def __init__(self, stock: Stock, folder: SweepFolder) -> None:
        self._stock = stock
        self._folder = folder
        self._revision = stock.revision
        self._began = time.monotonic()
        self._spent = 0.0

    def ended(self, job: Job, result: StoredResult) -> None:
        self._stock.ended(job, result)
        self._stock.refuse_stale()
        self._folder.pin(self._stock.new_pins())
        now = time.monotonic()
        affordable = self._spent <= FREE_SECONDS + WRITING_SHARE * (now - self._began)
        if self._revision != self._stock.revision and affordable:
            self._revision = self._stock.revision
            self._folder.update(self._stock.manifest())
            self._spent += time.monotonic() - now


def run_sweep(plan: Plan, store: Store, launch: Launch) -> Tables:
    """Bring the store up to the plan. The tables are written however the run ends."""
    folder = store.sweep(plan.file.name)
    stock = Stock(plan, store, launch.stale)
    stock.refuse_stale()
    with folder.locked():
        if stock.wanted:
            store.check_writable()
        manifest, earlier = stock.manifest(), stock.earlier
        if stock.replaces or not (
            earlier and earlier.cells == manifest.cells and folder.is_of(plan.file.document)
        ):
            folder.archive(earlier)
        folder.begin(plan.file.document, manifest, earlier)
        try:
            with Progress(stock) as progress:
                run_agenda(stock, Recorder(stock, folder).ended, store, folder, progress, launch)
        finally:
            if stock.wanted:
                folder.update(manifest := stock.manifest())
            tables = write_tables(store, folder, manifest, stock.results)
        write_report(tables, unless_current=True)
    return tables
