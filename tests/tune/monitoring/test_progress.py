"""What a running sweep prints."""

from types import SimpleNamespace

from tune.monitoring.progress import Progress


def test_no_time_left_is_promised_while_a_trial_is_stalled(monkeypatch, capsys):
    clock = SimpleNamespace(monotonic=lambda: now, time=lambda: now)
    monkeypatch.setattr("tune.monitoring.progress.time", clock)
    now, one, other = 0, SimpleNamespace(trial_id="one"), SimpleNamespace(trial_id="other")
    progress = Progress(SimpleNamespace(total=lambda: 2))
    progress.advanced(one, 0.25)  # from a checkpoint, whose work says nothing of the pace
    progress.advanced(other, 0.0)
    progress.advanced(other, 0.25)
    now = 100
    progress.advanced(one, 0.5, 90.0)
    now = 200
    progress.advanced(one, 0.5)
    assert capsys.readouterr().err.splitlines() == [
        "0/2 finished, 1 running, 1 stalled",
        "0/2 finished, 2 running, about 8m 20s left",
    ]
