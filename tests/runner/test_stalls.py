"""When a silent trial counts as stalled, and what the sweep shows meanwhile."""

from types import SimpleNamespace

import pytest

from tune.execution.ray.stalls import STALL_SECONDS, StallDetector
from tune.monitoring.progress import Progress


@pytest.mark.parametrize(("gaps", "patience"), [([], 60), ([0.25] * 8, 60), ([1, 5, 0], 200)])
def test_a_stall_is_a_hundred_mean_gaps_and_at_least_a_minute(gaps, patience):
    now = 1000
    pulse = StallDetector(now, STALL_SECONDS)
    for gap in gaps:
        pulse.beat(now := now + gap)
    assert [pulse.stalled(now + patience + extra) for extra in (-1, 0, 7)] == [0, patience, patience + 7]
    pulse.beat(now + 500)
    assert pulse.stalled(now + 501) == 0


def test_no_time_left_is_promised_while_a_trial_is_stalled(monkeypatch, capsys):
    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr("tune.monitoring.progress.time", clock)
    now, one, other = 0, SimpleNamespace(trial_id="one"), SimpleNamespace(trial_id="other")
    progress = Progress(SimpleNamespace(wanted=2, later=lambda: 0))
    progress.advanced(one, 0.5)
    progress.advanced(other, 0.5)
    now = 100
    progress.advanced(one, 0.5, 90.0)
    now = 200
    progress.advanced(one, 0.5)
    assert capsys.readouterr().err.splitlines() == [
        "0/2 finished, 1 running, 1 stalled",
        "0/2 finished, 2 running, about 3m 20s left",
    ]
