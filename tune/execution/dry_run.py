"""What `seqml sweep --dry-run` prints."""

from collections.abc import Iterator

from tune.execution.pending import Pending
from tune.planning.plan import Plan
from tune.records.jobs import Launch
from tune.records.wording import count, printable
from tune.storage.store import Store


def describe(plan: Plan, store: Store, launch: Launch) -> Iterator[str]:
    return lines_of(Pending(plan, store, launch.stale, launch.fresh))


def lines_of(pending: Pending) -> Iterator[str]:
    """Yield a line for each cell, and then those about the whole sweep."""
    plan, unknown = pending.plan, 0
    for number, (cell, jobs) in enumerate(zip(plan.cells, plan.trials, strict=True)):
        later = 0
        if search := pending.searches.get(number):
            jobs, later = search.jobs(number), search.later()
        if plan.has_data(cell):
            state = f"{sum(job.trial_id in pending.results for job in jobs)}/{len(jobs) + later} stored"
        else:
            state = "needs data"
            unknown += cell.size()
        line = f"{state:>12}  {str(cell) or 'the only cell'}"
        yield f"{line} ({printable(cell.describe_search())})" if cell.search else line
    seeds = count(len(plan.file.seeds), "seed")
    if final := {
        seed for variant in plan.file.variants if variant.search for seed in variant.search.final_seeds
    }:
        seeds += f", {count(len(final), 'final seed')}"
    yield from (printable(f"{name}: {entry.split}") for name, entry in plan.data().items())
    yield from map(printable, pending.notes())
    yield pending.headline(seeds, unknown)
    if question := pending.staleness():
        yield question
    for line in plan.downloads:
        yield f"Would download {printable(line)}"
    if plan.downloads:
        yield "Cells that need a download are not checked against their data, and count as not stored."
