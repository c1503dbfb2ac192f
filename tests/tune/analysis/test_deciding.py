"""Families, primary comparisons, equivalence, and the seeds that would decide."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_1samp, ttest_rel

import tune
from benchmarks.error_rates import erring, following
from tests.tune.sweeps import scripted, sweep_of
from tune.analysis.power import CHANCE, SEEDS, chance_of_verdict
from tune.analysis.statistics import holm, paired
from tune.render.report.findings import findings

GRID = {"method": ["sequential", "er", "agem"], "lr": [0.1, 0.2]}
PRIMARY = [{"method": "er"}, {"method": "er", "against": {"method": "agem"}, "metric": "bwt"}]
ZERO = dict.fromkeys(range(50), 0.0)


@pytest.fixture
def noisy(out, runner):
    def trial(job):
        method, lr = job.config.method, job.config.lr
        acc, bwt = np.random.default_rng([job.seed, len(method), int(10 * lr)]).normal(size=2)
        acc += 50 + 4 * (method == "er")
        return scripted(job, [[acc - bwt], [acc, acc]])

    runner.trial = trial


def scores(tables, metric, method):
    return tables.trials[tables.trials["method"] == method].groupby("seed")[metric].mean()


def test_the_tests_are_scipys():
    values = np.random.default_rng(0).normal(0.3, 1, (4, 7))
    found = paired([(dict(enumerate(row)), ZERO) for row in values], [1.5] * 4)
    test = ttest_1samp(values, 0, axis=1)
    above = ttest_1samp(values, -1.5, axis=1, alternative="greater").pvalue
    below = ttest_1samp(values, 1.5, axis=1, alternative="less").pvalue
    expected = [test.pvalue, *test.confidence_interval(), holm(np.maximum(above, below))]
    ours = [[each.p, each.low, each.high, each.p_equivalent] for each in found]
    assert pytest.approx(np.array(expected)) == np.array(ours).T


def test_equivalent_is_a_90_percent_interval_within_the_margin():
    values = [0.3, -0.2, 0.5, 0.1]
    end = ttest_1samp(values, 0).confidence_interval(0.9).high
    wide, narrow = (paired([(dict(enumerate(values)), ZERO)], [end * by])[0] for by in (1.001, 0.999))
    assert (wide.verdict, wide.seeds_needed) == ("equivalent", None)
    assert narrow.verdict == "cannot tell" and narrow.seeds_needed in SEEDS


def test_a_false_equivalence_comes_one_time_in_twenty():
    # Uncorrected it is one in five. The bound is 5% and three standard errors.
    assert max(erring(np.random.default_rng(0), 250, 4, margin=3)) < 0.092


@pytest.mark.parametrize(
    ("diff", "n", "seeds", "margin"), [(1.2, 3, 10, None), (0.3, 3, 15, 1), (2, 5, 5, None)]
)
def test_the_chance_of_a_verdict_is_that_of_real_tests_on_draws_from_the_posterior(diff, n, seeds, margin):
    rng, draws = np.random.default_rng(0), 8000
    sigma = np.sqrt((n - 1) / rng.chisquare(n - 1, (draws, 1)))
    new = rng.normal(rng.normal(diff, sigma / n**0.5), sigma, (draws, seeds))
    test = ttest_1samp(new, 0, axis=1)
    low, high = test.confidence_interval(1 - 2 * 0.02)
    decided = (test.pvalue < 0.02) | (np.maximum(-low, high) < (margin or 0))
    ours = chance_of_verdict(np.array([diff]), np.ones(1), n, seeds, 0.02, margin)
    assert ours == pytest.approx(decided.mean(), abs=0.025)


def test_the_advised_seeds_decide_a_real_difference_and_find_none_that_is_not_there():
    rng = np.random.default_rng(0)
    assert following(rng, 1000, true=1)[1] > CHANCE
    assert following(rng, 1000, true=0)[1] < 0.072


@pytest.mark.slow
def test_a_family_is_one_key_and_one_metric(noisy, cli):
    variants = {"base": {}, "methods": {"grid": {"method": ["er", "agem"]}}, "fast": {"lr": 0.2}}
    variants |= {"both": {"method": "er", "lr": 0.2}, "others": {"method": "agem", "shots": 2}}
    sweep = sweep_of(variants=variants, baseline={"variant": "base"}, seeds=3)
    summary = tune.sweep(sweep).summary[1:]
    assert summary["family"].tolist() == ["method", "method", "lr", "several keys", "several keys"]
    effects = tune.load("s").effects.query("metric == 'acc'")
    for table, by, prefix in ((summary, "family", "acc_"), (effects, "key", "")):
        for _, own in table.dropna(subset=f"{prefix}p").groupby(by):
            assert own[f"{prefix}p_holm"].tolist() == pytest.approx(holm(own[f"{prefix}p"].tolist()))
            assert (own[f"{prefix}family_size"] == len(own)).all()
        assert table[f"{prefix}seeds_needed"].notna().equals(table[f"{prefix}verdict"].isin(["cannot tell"]))
    text = cli("table", "s", "--format=md").out
    assert "one metric: 2 of method, 1 of lr, 2 of several keys." in text and "n needed" in text


def test_primary_comparisons_are_corrected_among_themselves(noisy, cli):
    tables = tune.sweep(sweep_of(grid=GRID, baseline={"method": "sequential"}, primary=PRIMARY, seeds=4))
    expected = [
        ttest_rel(scores(tables, metric, "er"), scores(tables, metric, other)).pvalue
        for metric, other in (("acc", "sequential"), ("bwt", "agem"))
    ]
    assert tables.primary["p_holm"].tolist() == pytest.approx(holm(expected))
    assert tables.primary["pairs"].tolist() == [2, 2]
    assert next(findings(tables._sweep)).startswith("Primary comparison, method=er against method=sequential")
    for flags in ([], ["--format=md"], ["--primary", "--format=latex", "--metrics=acc"]):
        assert "within the 2 primary comparisons alone" in " ".join(cli("table", "s", *flags).out.split())
    tune.sweep(sweep_of(grid=GRID, primary=PRIMARY[1] | {"method": "sequential"}, seeds=4), name="t")
    assert tune.load(["t", "s"]).primary["p"][1:].tolist() == pytest.approx(expected)


def test_a_primary_comparison_that_fails_still_counts(noisy, runner):
    trial = runner.trial
    runner.trial = lambda job: (
        scripted(job, status="failed") if job.config.method == "agem" and job.seed else trial(job)
    )
    found = tune.sweep(
        sweep_of(grid=GRID, baseline={"method": "sequential"}, primary=PRIMARY, seeds=3)
    ).primary
    assert found["verdict"][1] == "incomplete" and pd.isna(found["diff"][1])
    assert found["p_holm"][0] == pytest.approx(2 * found["p"][0])


@pytest.mark.slow
def test_a_margin_reaches_every_table(noisy, cli):
    sweep = sweep_of(grid=GRID, baseline={"method": "sequential"}, primary=PRIMARY, seeds=5)
    assert "equivalent" not in tune.sweep(sweep).summary["bwt_verdict"].dropna().tolist()
    tables = tune.sweep(sweep, overrides=["margin=20"])
    assert tables.primary["verdict"].tolist() == ["higher", "equivalent"]
    assert "equivalent" in {*tables.summary["bwt_verdict"].dropna()} & {*tables.effects["verdict"]}
    assert "higher, within margin" in cli("table", "s", "--format=md").out
    tables = tune.sweep(sweep, overrides=["margin.acc=20"])
    assert tables.primary["p_equivalent"].notna().tolist() == [True, False]


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"primary": ["er"]}, "should look like"),
        ({"primary": {"method": "er"}, "baseline": None}, "needs `against`"),
        ({"primary": {"metod": "er"}}, "no cell has the key 'metod'"),
        ({"primary": {"method": "er", "against": {"method": "ewc"}}}, "against: no cell has method=ewc"),
        ({"primary": {"method": "sequential"}}, "has an otherwise equal one"),
        ({"primary": {"method": "er", "metric": "BWT"}}, "no metric 'BWT'"),
        ({"primary": {"method": "er", "metric": "val_acc"}}, "no metric 'val_acc'"),
        ({"primary": {"method": "er", "metric": "tau"}}, "no metric 'tau'"),
        ({"primary": [{"method": "er"}, {"method": "sequential", "against": {"method": "er"}}]}, "twice"),
        ({"margin": 0}, "margin: should be greater than 0"),
        ({"margin": True}, "margin: should be a number"),
        ({"margin": {"ac": 1}}, "no metric 'ac'"),
    ],
)
def test_a_fault_is_refused_before_anything_runs(cli, section, message):
    run = cli("sweep", sweep_of(grid=GRID, baseline={"method": "sequential"}) | section)
    assert run.code == 2 and message in run.err and not cli.runner.jobs
