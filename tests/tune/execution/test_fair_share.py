"""Each sweep's part of a cluster."""

import random

import pytest

from tune.execution.fair_share import allocate_workers
from tune.records.jobs import Claim


@pytest.mark.parametrize(
    ("claims", "cpus", "gpus", "allocated"),
    [
        ([(1, 0, 8)], 8, 0, [8]),
        ([(1, 0, 8)] * 3, 8, 0, [3, 3, 2]),
        ([(1, 0, 8), (1, 0, 1)], 8, 0, [7, 1]),  # what one cannot use goes to the other
        ([(1, 0, 8), (4, 0, 2)], 8, 0, [4, 1]),
        ([(1, 0, 2)] * 3, 2, 0, [1, 1, 0]),
        ([(1, 0, 8), (1, 1, 2)], 8, 2, [6, 2]),  # only one wants GPUs
        ([(0, 0.1, 10)] * 2, 0, 1, [5, 5]),
        ([(1, 4, 9), (3, 1, 9)], 9, 18, [3, 2]),  # the textbook case of dominant resource fairness
        ([(1, 1, 0)], 0, 0, [0]),
    ],
)
def test_worked_cases(claims, cpus, gpus, allocated):
    assert allocate_workers([Claim("c", *claim) for claim in claims], cpus, gpus) == allocated


def test_nothing_is_overbooked_and_nothing_that_fits_is_withheld():
    draw = random.Random(0)
    for _ in range(300):
        cpus, gpus = draw.randint(1, 32), draw.randint(0, 4)
        shapes = [(draw.choice([0.5, 1, 4]), draw.choice([0, 0.25, 1])) for _ in range(draw.randint(1, 5))]
        claims = [Claim("c", *shape, draw.randint(0, 20)) for shape in shapes]
        for claim, workers in zip(claims, allocated := allocate_workers(claims, cpus, gpus), strict=True):
            cpus, gpus = cpus - workers * claim.cpus, gpus - workers * claim.gpus
        assert min(cpus, gpus) >= 0
        for claim, workers in zip(claims, allocated, strict=True):
            assert workers == claim.workers or (
                workers < claim.workers and (claim.cpus > cpus or claim.gpus > gpus)
            )


def test_while_a_trial_waits_for_a_larger_share_other_sweeps_get_no_gpu():
    older, on_cpus = Claim("c", 1, 0.25, 8), Claim("c", 1, 0, 8)
    assert allocate_workers([older, Claim("c", 1, 1, 1)], 8, 1) == [4, 0]
    assert allocate_workers([older, Claim("c", 1, 1, 1, urgent=True), on_cpus], 8, 2) == [0, 1, 7]
