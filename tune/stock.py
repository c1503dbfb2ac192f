"""What the store already has of a plan."""

from dataclasses import dataclass, field

from seqml.identity import code_hash
from tune.jobs import Job
from tune.plan import Plan
from tune.store import FINISHED, Record, Store


@dataclass
class Stock:
    """A plan's trials, by what the store has of them."""

    current: list[Job] = field(default_factory=list)
    stale: list[Job] = field(default_factory=list)
    """Finished by other code."""
    missing: list[Job] = field(default_factory=list)
    """New, or failed."""
    finished: dict[str, Record] = field(default_factory=dict)
    """The results of the current and the stale, by trial id."""


def take_stock(plan: Plan, store: Store) -> Stock:
    stock, code = Stock(), code_hash()
    for job in plan.jobs():
        record = store.result(job.trial_id)
        if record is None or record["status"] not in FINISHED:
            stock.missing.append(job)
            continue
        stock.finished[job.trial_id] = record
        (stock.current if record["provenance"].get("code") == code else stock.stale).append(job)
    return stock
