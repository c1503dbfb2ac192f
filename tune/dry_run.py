"""What `seqml sweep --dry-run` prints."""

from tune.plan import Plan
from tune.stock import Stock
from tune.store import Store
from tune.text import count, printable


def describe(plan: Plan, store: Store, stale: str | None) -> None:
    stock = Stock(plan, store, stale)
    unknown = stock.later()
    for number, (cell, jobs) in enumerate(zip(plan.cells, plan.trials, strict=True)):
        later = 0
        if course := stock.courses.get(number):
            jobs, later = course.jobs(), course.later()
        if plan.has_data(cell):
            state = f"{sum(job.trial_id in stock.results for job in jobs)}/{len(jobs) + later} stored"
        else:
            state = "needs data"
            unknown += cell.size()
        line = f"{state:>12}  {str(cell) or 'the only cell'}"
        print(f"{line} ({printable(str(cell.search))})" if cell.search else line)
    bound = "up to " if stock.later() else ""
    seeds = count(len(plan.file.seeds), "seed")
    if final := {seed for each in plan.file.variants if each.search for seed in each.search.final_seeds}:
        seeds += f", {count(len(final), 'final seed')}"
    print(
        f"{plan.file.name}: {count(len(plan.cells), 'cell')}, {seeds}, "
        f"{bound}{count(stock.known() + unknown, 'trial')}, {len(stock.results):,} stored, "
        f"{bound}{stock.wanted + unknown:,} to run"
    )
    if question := stock.staleness():
        print(question)
    for line in plan.downloads:
        print(f"Would download {printable(line)}")
    if plan.downloads:
        print("Cells that need a download are not checked against their data, and count as not stored.")
