"""A sweep's folder that was copied without its trials."""

import shutil

import tune
from tests.tune.sweeps import scripted, sweep_of
from tune.monitoring.status_reader import StatusReader
from tune.records.results import IF_MISSING
from tune.storage.store import Store

SEARCH = sweep_of(search={"sampler": "grid", "space": {"lr": [0.1, 0.2, 0.3]}})


def test_its_trials_are_missing_until_they_are_copied_too(cli, out):
    whole = tune.sweep(sweep_of(seeds=2), out="original")
    shutil.copytree("original/sweeps", out / "sweeps")
    assert tune.load("s").trials["status"].tolist() == ["missing"] * 2
    for command in (["table", "s"], ["table", "s", "--format=md"], ["status", "s"], ["status"]):
        said = " ".join(cli(*command).out.split())
        assert "2 missing" in said and IF_MISSING in said and "pending" not in said
    shutil.copytree("original/trials", out / "trials")
    assert tune.load("s").trials.equals(whole.trials)


def test_they_are_pending_while_the_sweep_computes_them_again(cli, out):
    tune.sweep(sweep_of(seeds=2))
    shutil.rmtree(out / "trials")
    seen = []
    cli.runner.trial = lambda job: seen.append(StatusReader(Store(), "s").status().counts) or scripted(job)
    assert cli("resume", "s").code == 0
    assert [(each.missing, each.pending + each.running) for each in seen] == [(0, 2), (0, 1)]


def test_a_search_that_has_lost_a_point_is_not_complete(cli, out):
    shutil.rmtree(out / "trials" / tune.sweep(SEARCH).trials["trial_id"][0])
    tables = tune.load("s")
    assert tables.points["status"].tolist() == ["missing", "done", "done"]
    assert not tables.summary["complete"][0]
    assert tables.summary["notes"][0].startswith("1 of 3 points missing")
