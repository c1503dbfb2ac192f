"""The rules for jobs whose workers die."""

import random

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
