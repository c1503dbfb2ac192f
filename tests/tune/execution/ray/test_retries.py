"""The rules for jobs whose workers die."""

import random
from itertools import pairwise

import pytest

from tune.execution.ray.retries import ATTEMPTS, MOST_SET_ASIDE, Retries


def test_a_checkpoint_gives_a_job_its_attempts_back():
    retries = Retries()
    for _ in range(3):
        retries.saved(0)
        for _ in range(ATTEMPTS - 1):
            retries.started(0)
            assert retries.died(0, for_memory=False)
            assert retries.first() == 0
    retries.started(0)
    assert not retries.died(0, for_memory=False)
    assert (retries.first(), retries.last()) == (None, None)


@pytest.mark.parametrize("seed", range(20))
def test_whichever_worker_is_killed_for_memory_only_the_greedy_jobs_fail(seed):
    rng, retries, workers = random.Random(seed), Retries(), 4
    new = list(range(60))
    greedy = set(rng.sample(new, rng.choice([1, 10, 60])))
    running, done, failed, most_held = [], set(), set(), 0
    for _ in range(10_000):
        while len(running) < workers:
            job = retries.first()
            if job is None:
                job = new.pop() if new and retries.admits_new else retries.last()
            if job is None:
                break
            retries.started(job)
            running.append(job)
        if not running:
            break
        most_held = max(most_held, 60 - len(new) - len(done) - len(failed))
        short = not greedy.isdisjoint(running)
        job = running.pop(rng.randrange(len(running)))
        if not (short and retries.died(job, for_memory=True)):
            retries.ended(job)
            (failed if short else done).add(job)
    assert (failed, done) == (greedy, set(range(60)) - greedy)
    assert most_held < MOST_SET_ASIDE + workers


@pytest.mark.parametrize("shares", [[0.1, 0.2, 0.4, 1], [0.25, 0.5, 1], [0.3, 1], [0.75, 1]])
def test_a_share_doubles_up_to_a_whole_card_and_its_job_goes_first(shares):
    retries = Retries()
    for share, larger in pairwise(shares):
        retries.put_back(1)
        assert retries.crowded(0, share) == retries.larger_share == larger
        assert (retries.first(), retries.larger_share, retries.first()) == (0, 0, 1)
        assert retries.promised(larger) == 1
    assert retries.died(0, for_memory=False)
    assert retries.larger_share == 1
    retries.ended(retries.first())
    assert retries.promised(1) == 0


def test_a_job_that_waits_to_run_alone_with_a_larger_share_is_not_kept_waiting_by_new_ones():
    retries = Retries()
    retries.crowded(0, 0.5)
    for _ in range(ATTEMPTS - 1):
        retries.started(retries.first())
        retries.died(0, for_memory=True)
    assert (retries.admits_new, retries.larger_share, retries.last()) == (False, 1, 0)
