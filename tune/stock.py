"""What the store already has of a plan."""

from dataclasses import dataclass, field

from seqml.identity import code_hash
from tune.jobs import Job
from tune.plan import Plan
from tune.store import FINISHED, Store


@dataclass
class Stock:
    """A plan's trials, by what the store has of them."""

    current: list[Job] = field(default_factory=list)
    stale: list[Job] = field(default_factory=list)
    """Finished by other code."""
    missing: list[Job] = field(default_factory=list)
    """New, or failed."""


def take_stock(plan: Plan, store: Store) -> Stock:
    stock, code = Stock(), code_hash()
    for job in plan.jobs():
        record = store.result(job.trial_id)
        if record is None or record["status"] not in FINISHED:
            stock.missing.append(job)
        elif record["provenance"].get("code") == code:
            stock.current.append(job)
        else:
            stock.stale.append(job)
    return stock
