import pytest

from tests.tune.search.landscapes import Pool


@pytest.fixture
def runner(monkeypatch, no_report):
    pool = Pool()
    monkeypatch.setattr("tune.execution.trial_queue.run_on_ray", pool)
    return pool
