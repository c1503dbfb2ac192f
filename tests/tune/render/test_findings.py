"""What a report claims, and the commands that it prints."""

import os
import random
import re
import signal
import subprocess
from functools import cache
from pathlib import Path

import pytest
from scipy.stats import ttest_rel

import tune
from tests.tune.render.test_report import Page
from tests.tune.sweeps import DOMAINS, TASKS, scoring, scripted, sweep_of
from tune.render import comparisons, exports
from tune.render.report.findings import cautions, findings
from tune.render.report.writing import write_report
from tune.render.summary import summary_tables

A, B = DOMAINS["domains"]
METHOD = """
import seqml
from pathlib import Path

class Own(seqml.Method):
    class Options(seqml.MethodOptions):
        table: Path | None = None
"""


@pytest.fixture
def run(out, runner):
    """Runs a sweep in which a trial's ACC is `acc(settings, seed)`. None diverges."""

    def run(acc, **sections):
        def trial(job):
            level = acc(job.config.flat(), job.seed)
            return (
                scripted(job, status="diverged") if level is None else scripted(job, [[level], [level] * 2])
            )

        runner.trial = trial
        return tune.sweep(sweep_of(**{"seeds": 3} | sections))._sweep

    return run


@pytest.fixture
def page(cli, monkeypatch):
    """Sweeps write their reports, without figures."""
    monkeypatch.setattr("tune.execution.controller.write_report", write_report)
    monkeypatch.setattr("tune.render.report.figures.saved_figures", lambda sweep: [])
    return lambda name="s", out="runs": Page(Path(out, "sweeps", name, "report.html"))


def by(key, table):
    return lambda settings, seed: table[settings[key]] and table[settings[key]][seed]


def said(sweep):
    return "\n".join([*findings(sweep), *cautions(sweep)])


def test_the_effect_between_the_complete_cells_when_the_first_diverges(run):
    table = {1e30: None, 1e-5: [50, 52, 51], 1e-2: [64, 66.5, 64.5]}
    sweep = run(by("lr", table), grid={"lr": list(table)})
    rows = sweep.effects.query("metric == 'acc'")[["from", "to", "diff", "verdict"]]
    assert rows.to_numpy().tolist() == [["1e-05", "0.01", 14, "higher"]]


def test_a_value_whose_only_partner_diverged_starts_from_the_next(run):
    variants = {"a": {"steps": 1, "grid": {"lr": [0.1, 0.2]}}, "b": {"grid": {"lr": [0.1, 0.2, 0.3]}}}
    sweep = run(
        lambda s, seed: None if (s["lr"], s["steps"]) == (0.1, 2) else 100 * s["lr"], variants=variants
    )
    rows = sweep.effects.query("metric == 'acc' and key == 'lr'")
    assert rows[["from", "to"]].to_numpy().tolist() == [["0.1", "0.2"], ["0.2", "0.3"]]


def test_the_findings_claim_what_the_baselines_test_confirms_and_no_null(run):
    table = {1e-5: [20, 21, 22], 1e-3: [22, 19, 22.5], 1e-2: [62, 63.6, 63.4]}
    p = 2 * ttest_rel(table[1e-2], table[1e-5]).pvalue
    assert p < 0.001
    assert list(findings(run(by("lr", table), grid={"lr": list(table)}, baseline={"lr": 1e-5}))) == [
        "The highest mean ACC is 63.00 ± 0.87, for lr=0.01. Next is lr=0.001, with 21.17 ± 1.89.",
        "Against lr=1e-05, ACC is higher for lr=0.01 (+42.00, p < 0.001). "
        "For lr=0.001, the test cannot tell whether it differs.",
    ]


@pytest.mark.parametrize("other", [[50, 60, 70 + 1e-13], [70, 60, 50]])
def test_a_tie_has_no_winner(run, other):
    sweep = run(by("lr", {0.2: other, 0.1: [50, 60, 70], 0.3: [9, 8, 7]}), grid={"lr": [0.2, 0.1, 0.3]})
    first = next(findings(sweep))
    assert "is 60.00, a tie between lr=0.1 and lr=0.2" in first
    assert sweep.summary["best"].tolist() == [True, True, False]
    assert [row[1].bold for row in next(summary_tables(sweep)).rows] == [True, True, False]


def over_two_orders(run, **sections):
    """The best single cell is not of the best method, and ewc diverges in one order."""
    levels = {"sequential": (80, 40), "ewc": (99, None), "lwf": (50, 55), "anchored-er": (70, 68)}

    def acc(settings, seed):
        level = (levels | {"joint": (30, 30)})[settings["method"]][settings["domains"][0] == B]
        return level and level + seed**2 * (level % 7 + 1) / 10

    grid = {"method": [*levels, "joint"], "domains": [[A, B], [B, A]]}
    return run(acc, grid=grid, baseline={"method": "sequential"}, **sections)


def test_findings_bold_star_and_best_name_one_leader(run, cli):
    sweep = over_two_orders(run)
    leader, against = list(findings(sweep))[:2]
    assert leader.startswith(
        "The highest mean ACC over the 2 orders is 69.58 ± 0.73, for method=anchored-er."
    )
    assert "higher for method=anchored-er (+8.75, p < 0.001)" in against
    assert sweep.summary.query("best")["method"].tolist() == ["anchored-er"] * 2
    assert [row[0].text for row in next(summary_tables(sweep)).rows if row[-1].bold] == ["anchored-er"]
    printed = cli("table", "s").out
    assert re.findall(r"^(\S+) .* \*$", printed, re.M) == ["anchored-er"]
    numbers = re.findall(r"[-+]?\d+\.\d+(?: ± [\d.]+\d)?", " ".join(findings(sweep)))
    assert len(numbers) > 5
    assert [number for number in numbers if number not in printed] == []


@pytest.mark.parametrize(
    "primary", [[], [{"method": "lwf"}], [{"method": "sequential", "against": {"method": "lwf"}}]]
)
def test_a_page_tests_a_difference_once(run, primary):
    sweep = over_two_orders(run, primary=primary)
    tables = [*exports.tables_of(sweep, "summary"), *comparisons.effects(sweep, beside_summary=True)]
    texts = [entry.text for table in tables for row in table.rows for entry in row]
    assert texts.count("-7.58") + texts.count("+7.58") == 1
    assert texts.count("+8.75") == 1
    assert "order" in texts
    assert [row[-1].arrow for row in tables[0].rows] == ["", "", "↓", "↑", "↓"]


def test_a_primary_comparison_of_joint_training_marks_its_mean_alone(run):
    levels = {"sequential": [20, 21, 22], "er": [30, 32, 31], "joint": [60, 61.5, 62]}
    grid = {"method": list(levels), "domains": [[A, B], [B, A]]}
    sweep = run(
        by("method", levels), grid=grid, baseline={"method": "sequential"}, primary=[{"method": "joint"}]
    )
    assert [entry.arrow for entry in next(summary_tables(sweep)).rows[-1]] == ["", "", "", "↑"]


def test_a_diverged_baseline_is_the_incomplete_one(run):
    table = {9.0: None, 0.1: [50, 52, 51], 0.2: [64, 66.5, 64.5]}
    sweep = run(by("lr", table), grid={"lr": list(table)}, baseline={"lr": 9.0})
    assert sweep.summary["acc_verdict"].tolist() == ["baseline", *["baseline is incomplete"] * 2]
    text = said(sweep)
    assert "The baseline is incomplete (lr=9), which leaves 2 complete cells without a comparison." in text
    assert "1 of 3 cells (lr=9)" in text


def test_every_problem_is_named_or_counted(run):
    six = said(run(lambda s, seed: 50, grid={"eval_tasks": list(range(1, 7))}, seeds=1))
    assert re.findall(r"With eval_tasks=(\d), the mean", six) == list("123456")
    many = said(run(lambda s, seed: 50, grid={"eval_tasks": list(range(1, 15))}, seeds=1))
    assert many.count("With eval_tasks=") == 12
    assert "The summary has 2 more problems." in many


def test_a_problem_is_named_by_what_differs_within_its_protocol(run):
    variants = {"a": TASKS, "b": DOMAINS | {"grid": {"boundaries": ["known", "hidden"]}}}
    sweep = run(lambda s, seed: 50, trial={}, variants=variants, seeds=1)
    assert [text.partition(", the mean ACC")[0] for text in findings(sweep)] == [
        "With protocol=domains boundaries=hidden test_domain=hidden",
        "With protocol=domains boundaries=known test_domain=known",
        "With protocol=tasks",
    ]


@pytest.mark.parametrize("final", [{}, {"final_seeds": [5]}])
def test_a_search_gives_its_values_and_a_caution_without_final_seeds(run, final):
    search = {"sampler": "grid", "space": {"lr": [0.1, 0.3, 0.2]}} | final
    text = said(run(lambda s, seed: 100 * s["lr"], search=search, seeds=1))
    assert "chose lr=0.3, the best of 3 points by val_acc." in text
    assert ("Without final_seeds" in text) == (not final)


@pytest.mark.parametrize("case", range(6))
def test_the_order_of_the_file_changes_no_claim(run, case):
    """Few levels make ties common, and some cells diverge."""
    rng = random.Random(case)

    @cache
    def scores(*cell):
        level, noise = rng.choice([None, 30, 30, 50, 70, 70]), rng.choice([0, 0.1, 9])
        return level and [level + noise * rng.random() for _ in range(3)]

    def acc(s, seed):
        own = scores(s["lr"], s["steps"], s["shots"], s["domains"][0])
        return own and own[seed]

    grid = {"lr": [0.1, 0.2, 0.3]} | [{}, {"shots": [1, 2]}, {"domains": [[A, B], [B, A]]}][case % 3]
    variants = [("short", {"steps": 1}), ("long", {"steps": 3})]
    baseline = {"baseline": {"lr": 0.2}} if case % 2 else {}
    forwards = said(run(acc, grid=grid, variants=dict(variants), **baseline))
    grid = {key: values[1:] + values[:1] for key, values in grid.items()}
    assert said(run(acc, grid=grid, variants=dict(variants[::-1]), **baseline)) == forwards
    assert "mean ACC" in forwards


@pytest.mark.parametrize("again", [False, True])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_in_an_extended_sweep_leaves_a_report_unless_it_comes_again(
    cli, page, monkeypatch, number, again
):
    def interrupt(*_):
        signal.raise_signal(number)

    cli("sweep", sweep_of(grid={"lr": [0.1]}))
    cli.runner.trial = lambda job: interrupt() if job.config.lr == 0.3 else scripted(job)
    if again:
        monkeypatch.setattr("tune.render.report.figures.saved_figures", interrupt)
    stopped = cli("sweep", sweep_of(grid={"lr": [0.1, 0.2, 0.3]}))
    assert (stopped.code, "Press Ctrl-C again" in stopped.err) == (128 + number, number == signal.SIGINT)
    assert Path("runs/sweeps/s/report.html").exists() != again
    if not again:
        assert all(text in page().text for text in ("2 done, 1 pending", "is not finished", "a tie between"))


@pytest.fixture
def typed(cli, out, monkeypatch):
    """Has a shell read a command in another folder, and runs seqml here as the shell would have."""
    (elsewhere := out.parent / "elsewhere").mkdir()
    (elsewhere / "own.py").write_text("raise SystemExit('the wrong file')")

    def typed(command):
        script = 'seqml() { printf "%s\\0" "$PWD" "$PYTHONPATH" "$@"; }\n' + command
        words = subprocess.check_output(["bash", "-c", script], cwd=elsewhere, env={"PATH": os.defpath})
        folder, path, *arguments = os.fsdecode(words).split("\0")[:-1]
        with monkeypatch.context() as patch:
            patch.chdir(folder)
            for entry in filter(None, path.split(":")):
                patch.syspath_prepend(entry)
            return cli(*arguments)

    return typed


@pytest.mark.parametrize(("name", "store"), [("it's  $(a) <b>", "my: runs"), ("-s", "a\tb")])
def test_every_command_works_as_typed(cli, page, typed, monkeypatch, name, store):
    for limit in ("MOST_ROWS", "MOST_POINTS", "MOST_SEARCHES"):
        monkeypatch.setattr(f"tune.render.report.page.{limit}", 1)
    Path("own.py").write_text(METHOD)
    cli.runner.trial = scoring(lambda s: 100 * s["lr"])
    search = {"sampler": "grid", "space": {"lr": [0.1, 0.2]}}
    grid = {"method": ["own:Own", "er"], "domains": [[A, B], [B, A]]}
    assert cli("sweep", sweep_of(grid=grid, search=search) | {"name": name}, "--out", store).code == 0
    Path("own.py").unlink()
    report, jobs = page(name, store), len(cli.runner.jobs)
    *tables, _, repeat = report.pre
    printed = {command: typed(command) for command in {*tables, repeat}}
    assert [run.err for run in printed.values() if run.code] == []
    assert len(cli.runner.jobs) == jobs
    for option, text in (("--points", "cell 3"), ("--effects", "Effects on"), ("--orders", "Spread across")):
        assert [text in run.out for command, run in printed.items() if option in command] == [True]
    assert "the points of 3 more searched cells" in report.text
    assert all(f"\n  {word}\n" in report.text for word in ("ACC", "BWT", "Problem"))


def test_a_long_terminal_table_names_the_command_that_has_every_row(cli, typed):
    grid = {"steps": list(range(1, 103))}
    cli("sweep", sweep_of(grid=grid, seeds=1), "--out", "my runs")
    shown = cli("table", "s", "--metrics", "forgetting", "--out", "my runs").out
    assert "These are the first 100 of 102 rows." in shown
    whole = typed(shown.split("To see them all: ")[1].splitlines()[0]).out
    assert "orgetting" in whole
    assert sum(line.startswith("|") for line in whole.splitlines()) == 2 + 102


def test_the_repeat_command_finds_files_data_and_code_that_never_ran(cli, page, typed):
    def interrupt(job):
        raise KeyboardInterrupt

    Path("own.py").write_text(METHOD)
    Path("table.txt").write_text("1")
    Path("my data").mkdir()
    variants = {"er": {"method": "er"}, "own": {"method": "own:Own", "method.table": "table.txt"}}
    cli.runner.trial = interrupt
    assert cli("sweep", sweep_of(variants=variants), "--data", "my data").code == 130
    Path("own.py").unlink()
    cli.runner.trial = scripted
    repeat = page().pre[-1]
    assert f"--data '{Path.cwd()}/my data'" in repeat
    assert typed(repeat).code == 0
    assert tune.load("s").summary["complete"].tolist() == [True, True]
