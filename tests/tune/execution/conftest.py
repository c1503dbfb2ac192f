import pytest

import tune
from tests.tune.sweeps import counting_steps, run_here


@pytest.fixture
def steps(out, monkeypatch, no_report):
    """Runs a sweep of real trials, and gives the training steps that its workers took."""
    taken = []

    def on_workers(*arguments):
        with counting_steps() as own:
            run_here(*arguments)
        taken.extend(own)

    def run(sweep, **options):
        taken.clear()
        assert tune.sweep(sweep, **options).summary["complete"].all()
        return len(taken)

    monkeypatch.setattr("tune.execution.trial_queue.run_on_ray", on_workers)
    return run
