"""When a silent trial counts as stalled."""

import pytest

from tune.execution.ray.stalls import STALL_SECONDS, StallDetector


@pytest.mark.parametrize(("gaps", "patience"), [([], 60), ([0.25] * 8, 60), ([1, 5, 0], 200)])
def test_a_stall_is_a_hundred_mean_gaps_and_at_least_a_minute(gaps, patience):
    now = 1000
    detector = StallDetector(now, STALL_SECONDS)
    for gap in gaps:
        detector.beat(now := now + gap)
    assert [detector.stalled(now + patience + extra) for extra in (-1, 0, 7)] == [0, patience, patience + 7]
    detector.beat(now + 500)
    assert detector.stalled(now + 501) == 0
