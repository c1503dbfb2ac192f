"""Sequences of slices, and matrices with gaps, in tables and figures."""

import pytest

import tune
from tests.tune.sweeps import DOMAINS, real, scripted, sweep_of
from tune.analysis.sweep_results import read_results
from tune.records.wording import show
from tune.render.report.figures import draw
from tune.storage.store import Store


@pytest.mark.parametrize(
    ("names", "shown"),
    [
        ([f"a[slice={n}/20]" for n in range(1, 21)], "a[slice=1..20/20]"),
        (["a[slice=1/3]", "a[slice=2/3]", "b", "b", "a[slice=3/3]"], "a[slice=1>2/3] > b > b > a[slice=3/3]"),
        ([f"a[bits=9,slice={n}/3]" for n in (3, 1, 1)], "a[bits=9,slice=3>1>1/3]"),
        (["a[slice=1/2]", "a[slice=2/3]", "b[slice=3/3]"], "a[slice=1/2] > a[slice=2/3] > b[slice=3/3]"),
    ],
)
def test_neighbouring_slices_share_their_name(names, shown):
    assert show(names) == shown


def test_orders_of_slices_with_one_that_comes_back(out, runner):
    runner.trial = lambda job: scripted(job, [[10.0 * n for n in range(size)] for size in range(1, 5)])
    again = "synthetic-shapes[slice=1/3]"
    orders = {"permutations": [{"name": "synthetic-shapes", "slices": 3}, again]}
    summary = tune.sweep(sweep_of(DOMAINS, grid={"domains": orders})).summary
    assert len(runner.jobs) == summary["domains"].nunique() == 12
    assert summary["domains"][0] == "synthetic-shapes[slice=1>2>3>1/3]"
    last = [3 - job.config.domains[::-1].index(again) for job in runner.jobs]
    assert summary[f"acc.{again}_mean"].tolist() == [10 * place for place in last]
    assert summary["best"].all()


def test_scores_that_are_left_out_leave_gaps(cli, out):
    cli.runner.trial = real
    sweep = sweep_of(DOMAINS | {"domains": [{"name": "synthetic-shapes", "slices": 3}], "score_every": 3})
    [second] = (line for line in cli("train", sweep).out.splitlines() if line.startswith("2 "))
    assert len(second.split()) == 3
    tune.sweep(sweep)
    axes = draw(read_results(Store(out), "s"), "accuracy-matrix").axes[0]
    assert axes.images[0].get_array().mask.tolist() == [[False, True, True], [True, False, True], [False] * 3]
    assert [each.get_text() for each in axes.get_yticklabels()][1].endswith("(2/3) 2")
