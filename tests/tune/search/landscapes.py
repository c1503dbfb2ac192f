"""Searches over landscapes whose best point is known, and a stand-in for several workers."""

import math
import random

from tests.tune.sweeps import DOMAINS, scripted, sweep_of

LR = {"low": 1e-6, "high": 1, "log": True}


def search_of(space=None, trial=DOMAINS, seeds=1, sections=None, **search):
    return sweep_of(trial, seeds=seeds, search={"space": space or {"lr": LR}, **search}, **sections or {})


def scored(job, **metrics):
    result = scripted(job)
    result.metrics.update(metrics)
    return result


def hill(job):
    """Validation accuracy peaks at lr 1e-3, forgetting grows with lr, and the test figures disagree."""
    x = math.log10(job.config.lr)
    height = 80 - 5 * abs(x + 3) + job.config.steps / 100 + job.seed / 10
    return scored(job, val_acc=height, val_bwt=-7 - x, acc=100 - height + job.seed, bwt=x)


class Pool:
    """Keeps `workers` jobs running, and ends them in a shuffled order."""

    def __init__(self):
        self.trial = hill
        self.workers = 1
        self.jobs = []
        self.busy = []
        """How many were running as each job ended."""
        self.interrupt_at = None

    def __call__(self, queue, resources, launch):
        running, order = [], random.Random(self.workers)
        while queue.remaining() or running:
            while len(running) < self.workers and (job := queue.take()):
                running.append(job)
            assert running, "the trial queue promises jobs, but has none and awaits none"
            if len(self.jobs) == self.interrupt_at:
                self.interrupt_at = None
                raise KeyboardInterrupt
            self.busy.append(len(running))
            self.jobs.append(job := running.pop(order.randrange(len(running))))
            queue.finished(job, self.trial(job))
