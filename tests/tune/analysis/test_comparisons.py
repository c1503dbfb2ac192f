"""Which cells are compared with which: baselines, effects, orders and published rows."""

import io

import pandas as pd
import pytest

import tune
from tests.tune.sweeps import DOMAINS, TASKS, scoring, scripted, sweep_of
from tune.analysis.cell_results import CellResults
from tune.analysis.published import published_columns, reasons_in, reasons_text
from tune.planning.cells import expand
from tune.spec.sweep_file import open_sweep

A, B, C = "synthetic-shapes", "synthetic-colours", "synthetic-textures"
GAIN = {"sequential": 0, "er": 7, "block-lr": 14, "joint": 21}


def additive(settings):
    return GAIN[settings["method"]] + 7 * settings["shots"] + 7 * settings.get("method.blocks", 0)


def test_a_cell_meets_the_baseline_that_shares_its_keys(out, runner):
    runner.trial = scoring(additive)
    grid = {"shots": [1, 2], "method": ["sequential", "block-lr"], "method.blocks": [2, 4]}
    summary = tune.sweep(sweep_of(grid=grid, baseline={"method": "sequential"}, seeds=3)).summary
    others = summary[summary["method"] != "sequential"]
    assert others["baseline"].tolist() == [f"shots={n} method=sequential" for n in (1, 1, 2, 2)]
    assert others["acc_diff"].tolist() == [28, 42, 28, 42]
    assert summary["acc_verdict"][summary["method"] == "sequential"].tolist() == ["baseline"] * 2


def test_pairing_finds_what_the_seeds_spread_hides_and_holm_counts_each_metric_apart(cli):
    cli.runner.trial = scoring(lambda s: {0.1: 21, 0.2: 24, 0.3: 28.001}[s["lr"]], lambda s: -10 * s["lr"])
    run = cli("sweep", sweep_of(grid={"lr": [0.1, 0.2, 0.3]}, baseline={"lr": 0.1}, seeds=4))
    summary = pd.read_csv(io.StringIO(cli("table", "s", "--format", "csv").out))
    assert (summary["acc_std"] > 12).all()
    assert summary["acc_verdict"].tolist() == ["baseline", "higher", "higher"]
    assert summary["acc_p_holm"][1:].tolist() == pytest.approx([summary["acc_p"][1], 2 * summary["acc_p"][2]])
    assert summary["bwt_verdict"][1:].tolist() == ["same on every seed"] * 2
    assert "ACC minus the baseline's (lr=0.1)" in run.out


def test_a_variant_as_the_baseline(out, runner):
    runner.trial = scoring(additive)
    variants = {"one": {"shots": 1}, "two": {"shots": 2}, "extra": {"grid": {"method": ["joint"]}}}
    sweep = sweep_of(grid={"method": ["sequential", "er"]}, variants=variants, baseline={"variant": "one"})
    summary = tune.sweep(sweep).summary
    assert summary["baseline"][2:4].tolist() == ["one method=sequential", "one method=er"]
    assert summary["acc_diff"][2:4].tolist() == [7, 7]
    assert summary["acc_verdict"][2:].tolist() == [*["too few seeds to tell"] * 2, "matches no baseline"]


def test_an_ambiguous_baseline_is_refused_before_anything_runs(cli):
    sweep = sweep_of(grid={"method": ["sequential", "block-lr"], "method.blocks": [2, 4]})
    run = cli("sweep", sweep | {"baseline": {"method": "block-lr"}})
    assert run.code == 2
    assert "ambiguous for the cell method=sequential" in run.err
    assert "Add method.blocks" in run.err
    assert not cli.runner.jobs
    assert cli("sweep", sweep | {"baseline": {"method": {"name": "block-lr", "blocks": 4}}}).code == 0


@pytest.mark.parametrize(
    ("orders", "verdict"),
    [([[A, B]], "too few seeds to tell"), ([[A, B], [B, A]], "matches several baselines")],
)
def test_joint_has_no_order(out, runner, orders, verdict):
    grid = {"method": ["sequential", "joint"], "domains": orders}
    summary = tune.sweep(sweep_of(grid=grid, baseline={"method": "sequential"})).summary
    assert summary["acc_verdict"].iloc[-1] == verdict


def test_protocols_are_never_compared(out, runner):
    sweep = {"variants": {"a": TASKS, "b": DOMAINS}, "baseline": {"protocol": "tasks"}}
    tables = tune.sweep(sweep)
    assert tables.summary["acc_verdict"].tolist() == ["baseline", "matches no baseline"]
    assert tables.effects.empty


def test_searched_cells_are_compared_whatever_they_chose(out, runner):
    runner.trial = scoring(lambda s: GAIN[s["method"]] + 7 * ((s["lr"] == 0.1) == (s["method"] == "er")))
    search = {"sampler": "grid", "space": {"lr": [0.1, 0.2]}}
    sweep = sweep_of(grid={"method": ["sequential", "er"]}, search=search, baseline={"method": "sequential"})
    tables = tune.sweep(sweep)
    assert tables.summary["lr"].tolist() == [0.2, 0.1]
    assert tables.summary["acc_diff"][1] == 7
    assert set(tables.effects["key"]) == {"method"}


def test_an_incomplete_cell_is_not_compared(out, runner):
    runner.trial = lambda job: scripted(job, status="failed" if job.seed and job.config.lr > 0.1 else "done")
    tables = tune.sweep(sweep_of(grid={"lr": [0.1, 0.2]}, baseline={"lr": 0.1}, seeds=3))
    assert tables.summary["acc_verdict"][1] == "incomplete"
    assert pd.isna(tables.summary["acc_diff"][1])
    assert tables.effects.empty


def test_an_effect_is_taken_between_otherwise_equal_cells(out, runner):
    """Pooled, the cells with 4 filters would look better: only they include the easy one."""
    runner.trial = scoring(lambda s: 7 * (s["filters"] / 4 * s["shots"] + 9 * (s["shots"] == 3)))
    variants = {"both": {"grid": {"filters": [4, 8], "shots": [1, 2]}}, "easy": {"shots": 3}}
    effects = tune.sweep(sweep_of(variants=variants, seeds=3)).effects.query("metric == 'acc'")
    columns = ["key", "from", "to", "pairs", "diff", "least", "most"]
    assert effects[columns].to_numpy().tolist() == [
        ["filters", "4", "8", 2, 10.5, 7, 14],
        ["shots", "1", "2", 2, 10.5, 7, 14],
        ["shots", "1", "3", 1, 77, 77, 77],
    ]


def test_a_methods_options_are_not_averaged_into_its_effect(out, runner):
    runner.trial = scoring(additive)
    grid = {"method": ["block-lr", "sequential"], "method.blocks": [2, 4]}
    effects = tune.sweep(sweep_of(grid=grid, baseline={"method": "sequential"})).effects
    assert effects.query("metric == 'acc'").fillna({"given": ""})[
        ["key", "from", "given", "diff"]
    ].to_numpy().tolist() == [
        ["method", "sequential", "method.blocks=2", 28],
        ["method", "sequential", "method.blocks=4", 42],
        ["method.blocks", "2", "", 14],
    ]


def test_the_spread_across_orders(cli):
    cli.runner.trial = scoring(lambda s: 7 * [A, B, C].index(s["domains"][0]) * (s["method"] == "er"))
    grid = {"method": ["sequential", "er", "joint"], "domains": [[A, B, C], [C, A, B], [B, C, A]]}
    cli("sweep", sweep_of(grid=grid, seeds=3))
    orders = tune.load("s").orders.query("metric == 'acc'")
    assert orders[["cells", "orders", "mean", "std", "least", "most", "seed_std"]].to_numpy().tolist() == [
        ["method=sequential", 3, 10, 0, 10, 10, 10],
        ["method=er", 3, 17, 7, 10, 24, 10],
    ]
    assert orders["best_order"].iloc[1] == f"{C} > {A} > {B}"
    assert "17.00 ± 7.00" in cli("table", "s", "--orders").out


@pytest.mark.parametrize("flags", [["--effects"], ["--orders"], ["--decay"], ["--effects", "--orders"]])
def test_a_table_that_the_sweep_lacks_is_a_message(cli, flags):
    cli("sweep", sweep_of())
    run = cli("table", "s", *flags)
    assert run.code == 2
    assert "has no" in run.err or "Choose one" in run.err


def published(preset, *overrides):
    cells = expand(open_sweep(preset, overrides))[0]
    return [
        published_columns(CellResults(0, [], [], cell.config.flat(), [], ordered=cell.config.ordered))
        for cell in cells
    ]


@pytest.mark.parametrize("table", range(1, 9))
def test_every_cell_of_a_preset_has_its_published_row(table):
    rows = pd.read_csv("tune/presets/published.csv").query(f"table == {table}")
    assert sorted(row["published_acc"] for row in published(f"domains-table{table}")) == sorted(rows["acc"])


def test_what_makes_a_published_row_incomparable():
    assert {row["incomparable"] for row in published("domains-table1-released")} == {None}
    sequential, ewc = published("domains-table1")[:2]
    assert (sequential["published_acc"], sequential["published_bwt_std"]) == (54.74, 0.15)
    assert sequential["incomparable"] == "network (heads, trunk_norm, bn_eval)"
    assert ewc["incomparable"] is None
    small = ["trial.steps=9", "trial.method.offset=0", "trial.domains=[a,cifar-fs,omniglot,b,cub]"]
    reasons = "data (domains); budget (steps); settings (method.offset)"
    assert {row["incomparable"] for row in published("domains-table5", *small)} == {reasons}
    for unlike in ("trial.ways=4", "trial.domains=[a,b,c,omniglot,cub]", "grid.method.blocks=[16]"):
        assert not any(published("domains-table5", unlike))


def test_the_figures_on_600_classes():
    rows = [*published("omniglot-600"), *published("oml")]
    assert [(row["published_acc"], row["incomparable"]) for row in rows] == [
        (86.84, "settings (lr, schedule)"),
        (83.72, "settings (lr, schedule)"),
        (36.24, None),
        (55, "settings (objective)"),
    ]
    assert published("omniglot-600", "filters=8", "eval_runs=1", "rotations=train")[2]["incomparable"] == (
        "data (rotations); network (filters); budget (eval_runs)"
    )
    for unlike in ("eval_length=200", "eval_shots=5", "dataset=synthetic-glyphs"):
        assert not any(published("omniglot-600", unlike))
    assert not any(published("seqmaml"))


def test_the_shown_effects_say_what_is_given_once(cli):
    cli.runner.trial = scoring(additive)
    grid = {"method": ["sequential", "block-lr"], "method.blocks": [2, 4], "method.offset": [0, 2]}
    cli("sweep", sweep_of(grid=grid, seeds=3))
    lines = cli("table", "s", "--effects", "--format", "md").out.splitlines()
    assert [line.split(" | ")[3] for line in lines if line.startswith("| method |")][:4] == [
        "method.blocks=2 method.offset=0",
        "but method.offset=2",
        "but method.blocks=4",
        "method.blocks=4 method.offset=2",
    ]
    assert not tune.load("s").effects["given"].str.startswith("but").any()


def test_the_published_tables_caption_names_each_difference_once():
    text = "data (domains, subsets); settings (method.offset)"
    assert reasons_in(text) == {"data": ["domains", "subsets"], "settings": ["method.offset"]}
    assert reasons_text({"data": [], "network": ["depth", "heads", "depth"]}) == "network (depth, heads)"
