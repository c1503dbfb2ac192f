"""Forgetting, each domain's accuracy, a method's own figures and the like, in tables and comparisons."""

import io

import pandas as pd
import pytest

import tune
from tests.golden.images import write_images
from tests.tune.sweeps import DOMAINS, NOISE, scripted, sweep_of
from tune.records.metrics import names_in
from tune.records.results import StoredResult
from tune.render.report.page import render

A, B, C, D = (f"synthetic-{name}" for name in ("shapes", "colours", "textures", "glyphs"))
METHODS = sweep_of(grid={"method": ["sequential", "er"]}, baseline={"method": "sequential"}, seeds=3)


def trial(job):
    """`er` forgets 10 points less, and the first domain is forgotten more if it is A."""
    config, gain = job.config, (10 + NOISE[job.seed]) * (job.config.method == "er")
    result = scripted(job, [[80], [50 + gain + 4 * (config.domains[0] != A), 70]])
    result.metrics["my_drift"] = 1e-4 * (1 + gain) * (1 + (config.domains[0] == A))
    if config.unseen:
        result.metrics["unseen_acc"] = 40 + gain + 20 * (C in config.unseen)
    return result


@pytest.fixture(autouse=True)
def trials(runner):
    runner.trial = trial


def markdown(cli, *options):
    lines = cli("table", "s", "--format=md", *options).out.splitlines()
    return [line[2:-2].split(" | ") for line in lines if line.startswith("|") and "---" not in line]


def test_each_has_columns_differences_and_effects(out):
    tables = tune.sweep(METHODS)
    assert tables.trials[f"acc.{A}"].tolist() == [50, 50, 50, 60, 60.3, 59.8]
    assert not {"fwt", "unseen_acc", "val_my_drift"} & set(tables.trials)
    er = tables.summary.iloc[1]
    assert (er["val_worst_acc_mean"], er["forgetting_std"]) == pytest.approx((60.0333, 0.2517), abs=1e-4)
    verdicts = [er[f"{name}_verdict"] for name in ("forgetting", "my_drift", f"acc.{B}")]
    assert verdicts == ["lower", "higher", "same on every seed"]
    assert er["acc_p_holm"] == er["acc_p"]
    assert tables.effects.set_index("metric")["diff"]["forgetting"] == pytest.approx(-10.0333, abs=1e-4)


def test_shown_tables_have_what_the_settings_ask_for_or_what_is_chosen(cli):
    cli("sweep", METHODS)
    assert markdown(cli)[0] == ["method", "ACC", "BWT", r"my\_drift", "n"]
    assert markdown(cli, "--metrics", f"forgetting, my_drift,acc.{A}")[:3] == [
        ["method", "forgetting", r"my\_drift", f"ACC on {A}", "n"],
        ["sequential", "30.00 ± 0.00", "0.0002 ± 0", "50.00 ± 0.00", "3"],
        ["er", "**19.97 ± 0.25**↓", "0.002207 ± 5.033e-05↑", "**60.03 ± 0.25**↑", "3"],
    ]
    assert r"my\_drift minus" in cli("table", "s", "--format=latex").out
    assert "Effects on forgetting" not in cli("table", "s", "--effects").out
    assert "Effects on forgetting" in cli("table", "s", "--effects", "--metrics=all").out
    narrow = cli("table", "s", "--metrics=all").out
    assert "…" not in narrow and f"ACC on {B}" in narrow and "protocol: domains, continued" in narrow
    page = render(tune.load("s")._sweep, [], "")
    assert page.index("my_drift") < page.index("Further metrics") < page.index("<strong>19.97 ± 0.25")


def test_exports_keep_the_chosen_metrics_alone(cli):
    cli("sweep", METHODS)
    summary, effects = (
        pd.read_csv(io.StringIO(cli("table", "s", "--format=csv", "--metrics=forgetting", *view).out))
        for view in ([], ["--effects"])
    )
    assert [name for name in summary if name.endswith(("_mean", "_diff", "tau"))] == [
        *("forgetting_mean", "val_forgetting_mean", "forgetting_diff")
    ]
    assert effects["metric"].tolist() == ["forgetting"]


@pytest.mark.parametrize("names", ["acc,fwt", "", "acc.cub"])
def test_an_unknown_metric_is_refused_with_the_choices(cli, names):
    cli("sweep", sweep_of())
    run = cli("table", "s", "--metrics", names)
    assert run.code == 2
    assert f"has no metric {names.split(',')[-1]!r}" in run.err and f"acc.{B}, my_drift, all" in run.err


def test_a_domains_name_may_hold_a_comma():
    assert names_in("acc.a,b, acc.a,acc.a,bc", ["acc.a", "acc.a,b"]) == ["acc.a,b", "acc.a", "acc.a", "bc"]


def test_a_cell_that_is_not_compared_says_so_whatever_is_chosen(cli):
    cli.runner.trial = lambda job: scripted(job, status="failed") if job.seed == 2 else trial(job)
    cli("sweep", METHODS)
    assert markdown(cli, "--metrics=worst_acc")[-1] == ["method=er", "incomplete"]


def test_the_worst_order_follows_the_metrics_direction(out):
    orders = tune.sweep(sweep_of(grid={"domains": [[A, B], [B, A]]})).orders.set_index("metric")
    assert orders["worst_order"]["forgetting"] == orders["worst_order"]["acc"] == f"{A} > {B}"
    assert orders.loc["forgetting", ["least", "most"]].tolist() == [26, 30]
    assert orders.loc["my_drift", ["worst_order", "best_order"]].isna().all()


def test_other_unseen_sets_are_another_problem_for_their_accuracy_alone(cli):
    variants = {"c": {"unseen": [C]}, "d": {"unseen": [D], "method": "er"}}
    assert cli("sweep", sweep_of(variants=variants, baseline={"variant": "c"})).code == 0
    other = tune.load("s").summary.iloc[1]
    assert pd.isna(other["caveats"]) and other["unseen_acc_caveats"] == "another problem (unseen)"
    table = markdown(cli, "--metrics=unseen_acc")
    assert "**" not in str(table) and table[-1][-1] == "another problem (unseen)"


def test_an_effect_on_a_domain_uses_the_pairs_that_have_it(out):
    effects = tune.sweep(sweep_of(grid={"method": ["sequential", "er"], "domains": [[A, B], [A, C]]})).effects
    pairs = effects.query("key == 'method'").set_index("metric")["pairs"]
    assert (pairs[f"acc.{A}"], pairs[f"acc.{C}"]) == (2, 1)


@pytest.mark.parametrize("method", ["er", "joint"])
def test_a_shared_result_names_its_domains_as_the_reading_sweep_does(out, runner, method):
    write_images(out.parent / "data")
    name = next(path.name for path in (out.parent / "data").iterdir())
    settings = DOMAINS | {"method": method, "ways": 2, "queries": 1}
    search = {"space": {"lr": [0.001]}, "maximize": f"val_acc.{name}"}
    first = tune.sweep(sweep_of(settings | {"domains": [A, f"./data/{name}"]}), data="data")
    second = tune.sweep(sweep_of(settings | {"domains": [A, name]}, search=search), data="data", name="t")
    assert len(runner.jobs) == 1
    assert [each for each in second.trials if each.startswith("acc.") and A not in each] == [f"acc.{name}"]
    expected = first.trials[f"acc../data/{name}"][0]
    assert second.summary[f"acc.{name}_mean"][0] == second.points[f"val_acc.{name}"][0] == expected


def test_a_place_whose_figure_was_not_kept_is_empty():
    result = StoredResult("0", "done", metrics={"acc.a": 7.0}, domains=("a", "a"))
    assert [result.with_domain_names(["a", "./a"]).metrics[name] for name in ("acc.a", "acc../a")] == [
        None,
        7,
    ]


def test_a_figure_too_large_to_average_is_undefined(out, runner):
    def huge(job):
        (result := trial(job)).metrics["my_drift"] = 1e308 * (job.seed > 0)
        return result

    runner.trial = huge
    tables = tune.sweep(METHODS)
    assert tables.trials["my_drift"].count() == 2 and tables.summary["my_drift_mean"].isna().all()


def test_costs_are_shown_when_asked_and_never_ranked_or_tested(cli):
    def counted(job):
        result = trial(job)
        if job.config.method != "ewc":  # as if it were of an earlier release
            memory = 600.0 + 3 * job.seed if job.config.method == "er" else 0.0
            result.metrics.update({"cost.memory": memory, "cost.compute": 1234567.0})
        return result

    cli.runner.trial = counted
    cli("sweep", METHODS | {"grid": {"method": ["sequential", "er", "ewc"]}})
    assert markdown(cli)[0] == ["method", "ACC", "BWT", r"my\_drift", "n"]
    assert markdown(cli, "--metrics=cost.compute,cost.memory") == [
        ["method", "passes", "remembered items", "n"],
        ["sequential", "1,234,567", "0", "3"],
        ["er", "1,234,567", "603 ± 3", "3"],
        ["ewc", "", "", "3"],
    ]
    tables = tune.load("s")
    assert {name.rpartition("_")[2] for name in tables.summary if "cost." in name} == {"mean", "std"}
    assert not tables.effects["metric"].str.startswith("cost.").any()
    assert "passes minus" not in cli("table", "s", "--metrics=all", "--format=latex").out
    assert "Effects on ACC" in cli("table", "s", "--metrics=cost.memory,acc", "--effects").out
    assert "1,234,567" in render(tables._sweep.with_metrics("all"), [], "")
    assert (
        "never test" in cli("sweep", METHODS | {"primary": [{"method": "er", "metric": "cost.memory"}]}).err
    )
    search = {"space": {"lr": [0.1]}, "maximize": "-cost.compute"}
    assert "no such objective" in cli("sweep", sweep_of(search=search)).err
