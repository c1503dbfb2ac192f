"""The figures, marks and exports."""

import csv
import io
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tune
from seqml.data import load
from tests.tune.sweeps import DOMAINS, TASKS, real, scripted, stored, sweep_of

BOTH = {
    "name": "s",
    "variants": {
        "tasks": TASKS | {"grid": {"length": [1, 2]}},
        "domains": DOMAINS | {"grid": {"method": ["sequential", "block-lr"], "method.blocks": [2]}},
    },
    "seeds": 2,
}


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def level(acc):
    return [[acc], [acc, acc]]


def decaying(amplitude, tau, length=30):
    return [[20 + amplitude * math.exp((i - t) / tau) for i in range(t + 1)] for t in range(length)]


def test_figures_follow_from_the_stored_matrices(out, runner):
    runner.trial = real
    tables = tune.sweep(BOTH)
    trials = pd.read_csv(out / "sweeps/s/trials.csv", dtype={"trial_id": str})
    assert len(trials) == 8
    for trial in trials.itertuples():
        scores = stored(out, trial.trial_id, "scores.json")
        for prefix in ("", "val_"):
            matrix = scores[f"{prefix}matrix"]
            changes = [last - matrix[i][i] for i, last in enumerate(matrix[-1][:-1])]
            assert getattr(trial, f"{prefix}acc") == pytest.approx(np.mean(matrix[-1]))
            assert getattr(trial, f"{prefix}bwt") == pytest.approx(np.mean(changes))
    assert trials["bwt"].any()
    for metric in ("acc", "bwt", "val_acc", "learning_acc"):
        by_cell = trials[metric].to_numpy().reshape(4, 2)
        assert tables.summary[f"{metric}_mean"].to_numpy() == pytest.approx(by_cell.mean(axis=1))
        assert tables.summary[f"{metric}_std"].to_numpy() == pytest.approx(by_cell.std(axis=1, ddof=1))


def test_undefined_is_empty(out, runner):
    runner.trial = real
    tune.sweep(sweep_of(DOMAINS | {"domains": ["synthetic-shapes"]}))
    (trial,), (cell,) = (rows((out / f"sweeps/s/{name}.csv").read_text()) for name in ("trials", "summary"))
    assert float(trial["acc"]) == float(cell["acc_mean"]) > 0
    assert {trial["bwt"], trial["tau"], trial["variant"], cell["bwt_mean"], cell["acc_std"], cell["tau"]} == {
        ""
    }


def test_varied_keys_are_columns_and_empty_where_they_do_not_apply(out, runner):
    tune.sweep(BOTH)
    table = rows((out / "sweeps/s/summary.csv").read_text())
    assert [(row["variant"], row["length"], row["method"], row["method.blocks"]) for row in table] == [
        ("tasks", "1", "", ""),
        ("tasks", "2", "", ""),
        ("domains", "", "sequential", ""),
        ("domains", "", "block-lr", "2"),
    ]
    assert table[2]["domains"] == "synthetic-shapes > synthetic-colours"


def test_a_cells_tau_is_fitted_to_its_pooled_curve(out, runner):
    matrices = [decaying(70, 2), decaying(20, 20)]
    runner.trial = lambda job: scripted(job, matrices[job.seed])
    cell = tune.sweep(sweep_of(TASKS, seeds=2)).summary.iloc[0]

    pooled = np.mean([[np.mean(row) for row in matrix] for matrix in matrices], axis=0) - 20
    taus, t = np.arange(1, 20, 0.001), np.arange(1, 31)
    shapes = np.cumsum(np.exp(-(t - 1) / taus[:, None]), axis=1) / t
    explained = (shapes @ pooled) ** 2 / (shapes**2).sum(axis=1)
    assert cell["tau"] == pytest.approx(taus[explained.argmax()], abs=0.002)
    assert cell["tau_mean"] == pytest.approx(11)


def test_a_decay_too_slow_to_measure_is_a_bound(cli):
    cli.runner.trial = lambda job: scripted(job, decaying(70, 1e9))
    assert "> 300" in cli("sweep", sweep_of(TASKS, seeds=2)).out
    assert "| > 300 |" in cli("table", "s", "--format", "md").out
    assert "$>$ 300" in cli("table", "s", "--format", "latex").out
    (cell,) = rows(cli("table", "s", "--format", "csv").out)
    assert (cell["tau"], cell["tau_mean"], float(cell["tau_bound"])) == ("", "", 300)


def test_a_decay_too_fast_to_measure_is_a_bound(cli):
    cli.runner.trial = lambda job: scripted(job, decaying(70, 0.01))
    assert "< 0.3" in cli("sweep", sweep_of(TASKS, seeds=2)).out
    assert "$<$ 0.3" in cli("table", "s", "--format", "latex").out
    (cell,) = rows(cli("table", "s", "--format", "csv").out)
    assert (cell["tau"], cell["tau_mean"], float(cell["tau_bound"])) == ("", "", 0.3)


def test_a_cell_short_of_a_seed_never_wins(cli):
    def trial(job):
        crashed = job.config.lr == 0.1 and job.seed > 0
        return scripted(
            job, level({0.1: 99, 0.2: 50, 0.3: 40}[job.config.lr]), "failed" if crashed else "done"
        )

    cli.runner.trial = trial
    run = cli("sweep", sweep_of(grid={"lr": [0.1, 0.2, 0.3]}, seeds=3))
    assert run.code == 1
    assert "2 trials failed. The first: it broke" in run.err
    summary = tune.load("s").summary
    assert summary[["n", "complete", "best"]].to_numpy().tolist() == [
        [1, False, False],
        [3, True, True],
        [3, True, False],
    ]
    markdown = cli("table", "s", "--format", "md").out
    assert "| 99.00 [a] | 0.00 | 1/3 |" in markdown
    assert "\n[a] incomplete: 2 failed" in markdown


def test_a_diverged_trial_is_a_result_that_never_wins(cli):
    cli.runner.trial = real
    sweep = sweep_of(TASKS | {"steps": 50}, grid={"inner_lr": [1e38, 0.01]})
    for _ in range(2):
        assert cli("sweep", sweep).code == 1
    assert len(cli.runner.jobs) == 2
    tables = tune.load("s")
    assert tables.trials["status"].tolist() == ["diverged", "done"]
    assert tables.summary["best"].tolist() == [False, True]
    assert math.isnan(tables.summary["acc_mean"][0])


def test_cells_compete_only_on_the_same_problem(out, runner):
    runner.trial = lambda job: scripted(job, level(10 * job.config.shots + job.config.lr))
    summary = tune.sweep(sweep_of(grid={"shots": [1, 5], "lr": [0.1, 0.2]})).summary
    assert summary["best"].tolist() == [False, True, False, True]


@pytest.mark.parametrize(
    "axis",
    [
        {"queries": [1, 2]},
        {"rotations": [False, True]},
        {"disjoint_classes": [False, True]},
        {"eval_runs": [1, 2]},
    ],
)
def test_cells_on_other_problems_do_not_compete_and_their_comparison_says_so(cli, axis):
    [(key, (first, _))] = axis.items()
    cli.runner.trial = lambda job: scripted(job, level(50 + job.seed * (1 + getattr(job.config, key))))
    said = cli("sweep", sweep_of(TASKS | {"ways": 2}, grid=axis, baseline={key: first}, seeds=3)).out
    tables = tune.load("s")
    assert not tables.summary["best"].any()
    assert {tables.summary["caveats"][1], *tables.effects["caveats"]} == {f"another problem ({key})"}
    assert "another" in said


def test_two_spellings_of_one_data_set_are_one_problem(out, runner):
    pixels = load("synthetic-shapes", 8)
    variants = {
        "a": {"dataset": "a"},
        "b": {"dataset": "./a", "lr": 0.1},
        "c": {"dataset": "synthetic-colours"},
    }
    runner.trial = lambda job: scripted(job, level(50 + job.config.lr))
    tables = tune.sweep(sweep_of(TASKS, variants=variants), data={"a": pixels, "./a": pixels})
    assert tables.summary["best"].tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("other", "mark"),
    [
        ({"threads": 2}, "mixed devices"),
        ({"processor": "Xeon"}, "mixed devices"),
        ({"resumed": [{"at": 0.5, "threads": 2}]}, "mixed devices"),
        ({"device": "H100"}, "mixed devices"),
        ({"revisions": {"sampling": 2}}, "mixed code"),
        ({"edits": "mine"}, "mixed code"),
        ({"versions": {"torch": "1.0"}}, "mixed versions of torch"),
        ({"resumed": [{"at": 0.5, "versions": {"numpy": "1.0"}}]}, "mixed versions of numpy"),
        ({"versions": dict.fromkeys(["seqml", "python", "ray", "pillow", "scipy", "timm"], "1.0")}, None),
        ({"code": "a comment later", "fast_gpu": True, "revisions": {"method ewc": 2}}, None),
    ],
)
def test_a_comparison_between_cells_of_other_code_or_devices_is_marked(cli, other, mark):
    cli.runner.trial = lambda job: scripted(job, **other if job.config.lr == 0.2 else {})
    cli("sweep", sweep_of(grid={"lr": [0.1, 0.2, 0.3]}, baseline={"lr": 0.1}, seeds=3))
    tables = tune.load("s")
    for column in (tables.summary["caveats"][1:], tables.effects.query("metric == 'acc'")["caveats"]):
        assert column.fillna("").tolist() == [mark or "", ""]
    assert tables.summary["notes"].fillna("")[0] == (f"{mark} across cells" if mark else "")
    assert ("caveats" in cli("table", "s", "--format", "latex").out) == bool(mark)


def test_the_libraries_of_a_users_code_count_among_a_cells_seeds(out, runner):
    def trial(job):
        versions = dict.fromkeys(["timm", "scipy", "ray"], f"1.{job.seed}")
        return scripted(job, versions=versions, sources={"method": "abcd"})

    runner.trial = trial
    (notes,) = tune.sweep(sweep_of(seeds=2)).summary["notes"]
    assert notes == "mixed versions of scipy; mixed versions of timm"


def test_the_fast_paths_count_on_a_gpu_and_the_hosts_threads_do_not(out, runner, monkeypatch):
    def trial(job):
        monkeypatch.setenv("SEQML_FAST_GPU", str(job.seed * (job.config.lr == 0.2)))
        return scripted(job, device="H100", threads=1 + job.seed)

    runner.trial = trial
    notes = tune.sweep(sweep_of(grid={"lr": [0.1, 0.2]}, seeds=2)).summary["notes"]
    assert notes.tolist() == ["mixed devices across cells", "mixed devices"]


@pytest.mark.parametrize("error", ["No such file: caf\udce9.png", "x" * 2_000_000], ids=["latin-1", "2 MB"])
def test_no_error_text_spoils_a_command(cli, error):
    cli.runner.trial = lambda job: replace(scripted(job, status="failed"), error=error, traceback=error)
    runs = [cli("sweep", sweep_of())]
    runs += [cli(*each, "s") for each in (["status"], ["report"], ["table", "--format=parquet"])]
    assert [run.code for run in runs] == [1, 0, 0, 0]
    assert all(len(run.out + run.err) < 3000 for run in runs)
    assert error[:17] in runs[1].out
    assert len(Path(runs[2].out.strip()).read_bytes()) < 50_000


def test_marks_are_in_every_export(cli):
    origins = [{}, {"edits": "older", "device": "a GPU", "subsets": ["cub"]}, {"status": "failed"}]
    cli.runner.trial = lambda job: scripted(job, **origins[job.seed])
    cli("sweep", sweep_of(seeds=3))
    note = "incomplete: 1 failed; mixed code; mixed devices; data subset: cub"
    for form in ([], ["--format", "md"], ["--format", "csv"], ["--format", "latex"]):
        assert note in cli("table", "s", *form).out
    assert pd.read_parquet(cli("table", "s", "--format", "parquet").out.strip())["notes"].tolist() == [note]
    assert set(tune.load("s").trials["notes"]) == {note}


def test_users_text_stays_text(cli, out):
    names = ["=1+1", "[red]a_b|<i>*", r"50% & $x^2 #{~}\ :smile:"]
    run = cli("sweep", sweep_of(variants={name: {"steps": n + 1} for n, name in enumerate(names)}))
    assert all(name in run.out and name in run.err for name in names)
    for text in (cli("table", "s", "--format", "csv").out, (out / "sweeps/s/trials.csv").read_text()):
        assert [row["variant"] for row in rows(text)] == ["'=1+1", *names[1:]]
    assert rows(cli("table", "s", "--format", "csv").out)[0]["bwt_mean"] == "-10.0"
    assert r"| \[red\]a\_b\|\<i>\* |" in cli("table", "s", "--format", "md").out
    latex = cli("table", "s", "--format", "latex").out
    assert r"{[}red{]}a\_b\textbar{}\textless{}i\textgreater{}{*} &" in latex
    assert r"50\% \& \$x\textasciicircum{}2 \#\{\textasciitilde{}\}\textbackslash{} :smile: &" in latex
    parquet = pd.read_parquet(cli("table", "s", "--format", "parquet").out.strip())
    assert parquet["variant"].tolist() == names


def test_a_wide_table_fits_80_columns_with_nothing_cut(cli):
    grid = {
        "domains": {
            "permutations": ["synthetic-shapes", "synthetic-colours", "synthetic-textures"],
            "sample": 2,
        },
        "method.memory_bn_update": ["own_domain", "none"],
        "method.inter_weight": [0.0001],
    }
    variants = {"tasks": TASKS, "domains": DOMAINS | {"method": "block-lr", "grid": grid}}
    text = cli("sweep", {"variants": variants, "seeds": 2}).out.partition("Tables:")[0]
    assert max(map(len, text.splitlines())) <= 80
    assert "…" not in text
    assert text.count("60.00 ± 0.00") == text.count("-10.00 ± 0.00") == 1 + 2 * 3
    assert text.count("method.memory_bn_update=own_domain") == 2
    assert text.count("protocol: ") == text.count("ACC by domains") == 1
