"""The `resources` section of a sweep file."""

import pytest

from seqml.errors import InputError
from tests.tune.sweeps import sweep_of
from tune.records.jobs import Resources
from tune.spec.sweep_file import open_sweep


@pytest.mark.parametrize(
    ("key", "amount"),
    [("cpus", -1), ("cpus", 1e-6), ("cpus", float("nan")), ("gpus", float("inf")), ("gpus", 1.5)],
)
def test_impossible_amounts_are_refused_before_ray_starts(key, amount):
    with pytest.raises(InputError, match=rf"resources\.{key}: "):
        open_sweep({"resources": {key: amount}})


def test_a_stored_sweep_that_asked_for_two_cards_opens_and_goes_on_with_one(cli, out):
    assert cli("sweep", sweep_of(resources={"gpus": 1})).code == 0
    stored = out / "sweeps/s/sweep.yaml"
    stored.write_text(stored.read_text().replace("gpus: 1", "gpus: 2"))
    assert [cli(command, "s").code for command in ("table", "status", "report")] == [0, 0, 0]
    refused = cli("resume", "s")
    assert refused.code == 2
    assert "resources.gpus: should be at most 1, since a trial computes on one card" in refused.err
    assert cli("sweep", stored, "resources.gpus=1").code == 0
    assert len(cli.runner.jobs) == 1


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), ("0.5", 0.5), ("1e3", 1000), ("90s", 90), ("30m", 1800), ("1.5 h", 5400), ("2d", 172_800)],
)
def test_a_time_limit_is_seconds_or_has_a_unit(text, seconds):
    file = open_sweep({}, [f"resources.time_limit={text}"])
    assert file.resources == Resources(time_limit=seconds)
    assert open_sweep(file.document).resources == file.resources  # as the service reads it again


@pytest.mark.parametrize(
    ("texts", "reason"),
    [
        (["0", "-1", "0s"], "greater than 0"),
        ([".inf", ".nan"], "a finite number"),
        (["true", "[1]", "9" * 400], "a valid number"),
        (["5x", "m", "1:30"], "a number of seconds, or a time such as 90s"),
    ],
)
def test_any_other_time_limit_is_refused(texts, reason):
    for text in texts:
        with pytest.raises(InputError, match=rf"resources\.time_limit: should be {reason}"):
            open_sweep({}, [f"resources.time_limit={text}"])
