import pytest

from tests.search.support import Pool
from tests.sweeps.conftest import cli, out

__all__ = ["cli", "out"]


@pytest.fixture
def runner(monkeypatch, no_report):
    pool = Pool()
    monkeypatch.setattr("tune.execution.trial_queue.run_on_ray", pool)
    monkeypatch.setattr("os.fsync", lambda _: None)  # thousands of tiny results, none of which is precious
    return pool
