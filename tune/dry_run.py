"""What `seqml sweep --dry-run` prints."""

from tune.plan import Plan
from tune.stock import take_stock
from tune.store import Store
from tune.text import count, printable


def describe(plan: Plan, store: Store, stale: str | None) -> None:
    stock = take_stock(plan, store)
    stored = stock.finished
    seeds = len(plan.file.seeds)
    for cell, jobs in zip(plan.cells, plan.trials, strict=True):
        state = f"{sum(job.trial_id in stored for job in jobs)}/{seeds} stored" if jobs else "needs data"
        print(f"{state:>12}  {str(cell) or 'the only cell'}")
    total = len(stored) + len(stock.missing) + seeds * plan.trials.count([])
    to_run = total - len(stock.current if stale == "rerun" else stored)
    print(
        f"{plan.file.name}: {count(len(plan.cells), 'cell')}, {count(seeds, 'seed')}, "
        f"{count(total, 'trial')}, {len(stored):,} stored, {to_run:,} to run"
    )
    if stock.stale and stale is None:
        print(
            f"Stored by other seqml code: {len(stock.stale):,}. A run needs --stale reuse or --stale rerun."
        )
    for line in plan.downloads:
        print(f"Would download {printable(line)}")
    if plan.downloads:
        print("Cells that need a download are not checked against their data, and count as not stored.")
