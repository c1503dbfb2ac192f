from dataclasses import replace

from tests.tune.sweeps import scripted, sweep_of
from tune.monitoring.status_reader import StatusReader
from tune.storage.store import Store


def test_failures_come_first_and_like_errors_are_one_reason(cli, out):
    errors = {12: "a.py:3 in step: no key", 13: "a.py:9 in step: no key", 14: "a.py:9 in step: no key"}
    cli.runner.trial = lambda job: replace(
        scripted(job, status="failed" if job.seed in errors else "diverged"),
        error=errors.get(job.seed, f"the loss is nan at step {job.seed}"),
    )
    cli("sweep", sweep_of(seeds=15))
    status = StatusReader(Store(out), "s").status()
    assert [(each.status, each.error, each.count, len(each.trials)) for each in status.reasons] == [
        ("failed", errors[13], 2, 2),
        ("failed", errors[12], 1, 1),
        ("diverged", "the loss is nan at step 0", 12, 5),
    ]
    assert [each.status for each in status.failures] == ["failed"] * 3 + ["diverged"] * 7
    headings = [line for line in cli("status", "s").out.splitlines()[2:] if not line.startswith(" ")]
    assert headings == ["2 trials failed alike:", "1 trial failed:", "12 trials diverged alike:"]
