"""Transductive and inductive cells face different problems."""

import pytest

import tune
from tests.tune.search.landscapes import search_of
from tests.tune.sweeps import DOMAINS, scoring, sweep_of
from tune.analysis.sweep_results import read_results
from tune.render.report.findings import findings
from tune.storage.store import Store

MODES = {"bn_eval": ["running", "batch"]}
RESNET = {key: value for key, value in DOMAINS.items() if key not in ("depth", "filters")} | {
    "backbone": {"name": "resnet12", "widths": [4]}
}


@pytest.fixture(autouse=True)
def scored(out, runner):
    runner.trial = scoring(lambda s: 30 + 11 * (s["bn_eval"] == "batch") + 2 * (s["method"] == "er"))


@pytest.mark.parametrize("grid", [MODES, {"learner": ["protonet", "maml"]}], ids=str)
def test_each_has_its_own_best_cell_and_ranking(out, grid):
    summary = tune.sweep(sweep_of(grid=grid | {"method": ["sequential", "er"]}, seeds=3)).summary
    assert summary["best"].tolist() == (summary["method"] == "er").tolist()
    leaders = [text for text in findings(read_results(Store(out), "s")) if "highest mean ACC" in text]
    assert [text.partition(" is ")[0] for text in leaders] == [
        f"With bn_eval={mode}, the highest mean ACC" for mode in ("batch", "running")
    ]


@pytest.mark.parametrize(
    ("trial", "apart"),
    [
        (DOMAINS, True),
        (DOMAINS | {"heads": "none", "trunk_norm": "shared_bn"}, True),
        (DOMAINS | {"heads": "none"}, False),
        (RESNET, True),
        (RESNET | {"backbone.frozen": True}, False),
    ],
)
def test_a_baseline_is_compared_with_a_caveat_unless_there_is_no_batch_norm(cli, trial, apart):
    summary = tune.sweep(sweep_of(trial, grid=MODES, baseline={"bn_eval": "running"}, seeds=3)).summary
    assert summary["acc_diff"][1] == pytest.approx(11, abs=0.5)
    assert summary["caveats"].fillna("")[1] == ("another problem (bn_eval)" if apart else "")
    assert summary["best"].tolist() == [False, not apart]
    assert ("**" in cli("table", "s", "--format=md").out) != apart


@pytest.mark.parametrize("space", [MODES, {"learner": ["protonet", "anil"]}], ids=str)
def test_a_search_across_them_is_marked(space):
    assert "search changes the problem: bn_eval" in tune.sweep(search_of(space)).summary["notes"][0]
