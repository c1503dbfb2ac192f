"""Run what a plan needs and the store lacks."""

from seqml.errors import InputError
from tune.feed import run_agenda
from tune.jobs import Job, Launch
from tune.plan import Plan
from tune.progress import Progress
from tune.stock import take_stock
from tune.store import Record, Store
from tune.tables import Tables, write_tables
from tune.text import count


class FixedAgenda:
    def __init__(self, jobs: list[Job]) -> None:
        self._jobs = jobs

    def release(self) -> list[Job]:
        jobs, self._jobs = self._jobs, []
        return jobs

    def later(self) -> int:
        return 0

    def ended(self, job: Job, record: Record) -> None:
        pass


def run_sweep(plan: Plan, store: Store, launch: Launch) -> Tables:
    """Bring the store up to the plan. The tables are written however the run ends."""
    stale = launch.stale
    if stale not in (None, "reuse", "rerun"):
        raise InputError(f"stale must be 'reuse' or 'rerun', not {stale!r}")
    stock = take_stock(plan, store)
    if stock.stale and stale is None:
        raise InputError(
            f"The store has {count(len(stock.stale), 'trial')} of this sweep from other seqml code. Add "
            "--stale reuse to use them, or --stale rerun to compute them again (the old ones are kept)."
        )
    again = stock.stale if stale == "rerun" else []
    for job in again:
        del stock.finished[job.trial_id]
    jobs = stock.missing + again
    folder = store.sweep(plan.file.name)
    with folder.locked():
        if jobs:
            store.check_writable()
        manifest = plan.manifest()
        folder.begin(plan.file.document, manifest, superseding=bool(again))
        try:
            with Progress(plan, len(jobs)) as progress:
                run_agenda(FixedAgenda(jobs), store, folder, progress, plan.file.resources, launch)
        finally:
            tables = write_tables(store, manifest, stock.finished)
    return tables
