"""How the sweeps of one store divide a cluster.

A sweep keeps its workers from one trial to the next, so Ray alone would leave a later sweep waiting until
an earlier one ends. Each posts a claim in its heartbeat, and works out its own part from all the claims.
"""

import heapq
from collections.abc import Sequence

from tune.records.jobs import Claim

ROUNDING = 1e-6


def allocate_workers(claims: Sequence[Claim], cpus: float, gpus: float) -> list[int]:
    """Return how many workers each claim gets, by dominant resource fairness. Ties go to the earlier claim.

    The next worker always goes to the sweep whose largest share of the CPUs or of the GPUs is smallest. While
    any claim is urgent, no other gets a GPU: the parts of one card have to come free together.
    """
    workers = [0] * len(claims)
    free_cpus, free_gpus = cpus + ROUNDING, gpus + ROUNDING
    urgent = any(claim.urgent for claim in claims)
    queue = [(0.0, n) for n, claim in enumerate(claims) if claim.urgent or not (urgent and claim.gpus)]
    while queue:
        _, number = heapq.heappop(queue)
        claim = claims[number]
        if workers[number] < claim.workers and claim.cpus <= free_cpus and claim.gpus <= free_gpus:
            workers[number] += 1
            free_cpus, free_gpus = free_cpus - claim.cpus, free_gpus - claim.gpus
            weight = max(claim.cpus and claim.cpus / cpus, claim.gpus and claim.gpus / gpus)
            heapq.heappush(queue, (workers[number] * weight, number))
    return workers
