"""The summary's tables, and the paper's table."""

import io
import re
import shutil
import subprocess

import pandas as pd
import pytest

import seqml
import tune
from tests.tune.sweeps import DOMAINS, TASKS, scoring, scripted, sweep_of

LEVEL = {"sequential": 14, "er": 28, "joint": 21, "ewc": 7}
needs_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")


def compiled(body, folder):
    preamble = r"\documentclass{article}\usepackage{booktabs,longtable}\textwidth=5.5in\textheight=9in"
    (folder / "t.tex").write_text(rf"{preamble}\begin{{document}}{body}\end{{document}}", "utf-8")
    done = subprocess.run(["pdflatex", "-halt-on-error", "t"], cwd=folder, capture_output=True, input=b"")
    assert done.returncode == 0, done.stdout[-1500:]
    return done.stdout.decode(errors="replace")


def table(cli):
    return [line for line in cli("table", "s", "--format", "md").out.splitlines() if line.startswith("|")]


def test_shots_stand_side_by_side_with_the_best_of_each_in_bold(cli):
    cli.runner.trial = scoring(lambda s: LEVEL[s["method"]] * s["shots"], lambda s: -LEVEL[s["method"]])
    variants = {"one-shot": {"shots": 1}, "two-shot": {"shots": 2}}
    cli("sweep", sweep_of(grid={"method": ["sequential", "er", "joint"]}, variants=variants))
    assert table(cli) == [
        "| method | 1 shot ACC | 1 shot BWT | 2 shots ACC | 2 shots BWT |",
        "| --- | ---: | ---: | ---: | ---: |",
        "| sequential | 14.00 | **-14.00** | 28.00 | **-14.00** |",
        "| er | **28.00** | -28.00 | **56.00** | -28.00 |",
        "| joint | 21.00 |  | 42.00 |  |",
    ]


def test_what_a_row_no_longer_says_becomes_a_footnote(cli):
    small = ["trial.domains=[synthetic-shapes]", "trial.image_size=8", "trial.depth=2", "seeds=1"]
    cli("sweep", "domains-table1", "--name", "s", *small)
    text, rows = cli("table", "s", "--format", "md").out, table(cli)
    assert len(rows) == 2 + 9
    assert rows[0].startswith("| method | method.strength | protonet ACC | protonet BWT | anil ACC |")
    assert rows[3].startswith("| ewc | 5 | ")
    (mark,) = re.findall(r"^(\[.\]) variant anil-joint$", text, re.M)
    assert rows[-1].count(mark) == 1


def test_cells_that_would_share_a_place_keep_their_own_rows(cli):
    variants = {"a": {"learner": "anil"}, "b": {"learner": "anil", "steps": 3}, "c": {}}
    cli("sweep", sweep_of(grid={"method": ["sequential", "er"]}, variants=variants))
    names = [row.split(" | ")[:2] for row in table(cli)]
    assert names == [["| method", "steps"], ["| ---", "---"]] + [
        [f"| {method}", steps] for steps in "23" for method in ("sequential", "er")
    ]


@pytest.mark.slow
@needs_latex
def test_the_latex_compiles(cli, out):
    names = ["=1+1", "[a]_b|<i>*", r"50% & $x^2 #{~}\input{x} é -- “q” λ→ω"]
    cli.runner.trial = scoring(lambda s: None if s["steps"] == 3 else s["steps"] * 8 + s["shots"])
    variants = {name: {"steps": n + 1} for n, name in enumerate(names)}
    orders = {"permutations": ["synthetic-shapes", "synthetic-colours"]}
    grid = {"shots": [1, 2], "domains": orders}
    cli("sweep", sweep_of(grid=grid, variants=variants, baseline={"variant": names[0]}, seeds=3))
    body = "".join(
        cli("table", "s", "--format", "latex", *flag).out for flag in ([], ["--effects"], ["--orders"])
    )
    body += cli("table", "s", "--format=latex", "--columns=shots", "--metrics=acc,bwt").out
    assert all(
        part in body
        for part in (r"\cmidrule", r"\uparrow", r"\textbf", r"\textsuperscript{[a]}", "$<$ 0.001")
    )
    compiled(body, out)


def ablation(cli):
    cli.runner.trial = scoring(lambda s: 20 + s["method.blocks"] + s["method.memory_tasks"] + s["steps"])
    variants = {
        "default": {},
        "blocks": {"grid": {"method.blocks": [1, 2], "method.offset": [0]}},
        "memory": {"grid": {"method.memory_tasks": [1], "method.memory_bn_update": ["none"]}},
        "orders": {"grid": {"domains": [["synthetic-colours", "synthetic-textures", "synthetic-shapes"]]}},
    }
    trial = DOMAINS | {"method": "block-lr"}
    cli("sweep", sweep_of(trial, variants=variants, baseline={"variant": "default"}, seeds=3))


def test_an_ablations_keys_share_one_column(cli):
    ablation(cli)
    assert table(cli)[0] == "| variant | settings | ACC | BWT | n |"
    assert table(cli)[3].startswith("| blocks | method.blocks=1 method.offset=0 | ")


@pytest.mark.slow
@needs_latex
def test_an_ablation_fits_the_page(cli, out):
    ablation(cli)
    body = cli("table", "s", "--format", "latex").out
    assert "ACC minus the baseline's (variant=default). Paired" in body
    assert r"Overfull \hbox" not in compiled(body, out)


@pytest.mark.slow
@needs_latex
def test_a_tall_table_breaks_over_pages_under_its_headings_and_loses_no_row(cli, out):
    cli.runner.trial = scoring(lambda s: 20 + s["steps"] / 10)
    cli("sweep", sweep_of(grid={"steps": list(range(101, 171))}, seeds=1))
    body = cli("table", "s", "--format", "latex").out
    assert re.findall(r"^(\d+) & ", body, re.MULTILINE) == [str(steps) for steps in range(101, 171)]
    assert re.search(r"\\begin\{longtable\}.*\nsteps & .*\\endhead\n101 & ", body, re.DOTALL)
    log = compiled(body, out)
    assert "(2 pages" in log
    assert r"Overfull \vbox" not in log


A, B, C = "synthetic-shapes", "synthetic-colours", "synthetic-textures"
CROSSED = {"method": ["sequential", "ewc", "er"], "domains": [[A, B, C], [B, C, A]]}
BY_SEED = {
    "sequential": ([60, 62, 64], [44, 42, 43]),
    "ewc": ([50, 52.5, 54], [54, 51.5, 53]),
    "er": ([59, 63, 61], [61, 60, 62]),
}
OURS = "=Ours <b> & 5% | _x_"


def crossed(runner, failing=lambda settings, seed: False, **sections):
    def trial(job):
        settings = job.config.flat()
        level = BY_SEED[settings["method"]][settings["domains"][0] != A][job.seed] + settings["steps"] - 2
        status = "failed" if failing(settings, job.seed) else "done"
        return scripted(job, [[level] * n for n in (1, 2, 3)], status)

    runner.trial = trial
    defaults = {"grid": CROSSED, "seeds": 3, "baseline": {"method": "sequential"}}
    return tune.sweep(sweep_of(**defaults | sections))


def grid(tables, **options):
    return [line for line in tables.table(format="md", **options).splitlines() if line.startswith("|")]


def test_the_papers_table_in_each_format(cli):
    tables = crossed(cli.runner, names={"er": OURS})
    assert grid(tables, rows="method", columns="domains", decimals=1) == [
        "| method | Sha→Col→Tex | Col→Tex→Sha | mean |",
        "| --- | ---: | ---: | ---: |",
        "| sequential | **62.0 ± 2.0** | 43.0 ± 1.0 | 52.5 ± 0.9 |",
        "| ewc | 52.2 ± 2.0↓ | 52.8 ± 1.3↑ | 52.5 ± 0.9 |",
        r"| =Ours \<b> \& 5% \| \_x\_ | 61.0 ± 2.0 | **61.0 ± 1.0**↑ | **61.0 ± 0.9**↑ |",
    ]
    flags = "table", "s", "--rows", "method", "--columns", "domains"
    latex = cli(*flags, "--format=latex").out
    assert latex == tables.table(rows=["method"], metric="acc", format="latex")
    assert f"% Sha: {A}; Col: {B}; Tex: {C}.\n" in latex
    body = [line for line in latex.splitlines() if not line.startswith("%")]
    assert (body[0], len(body), body[-1]) == (r"\begin{tabular}{@{}l@{~~}r@{~~}r@{~~}r}", 9, r"\end{tabular}")

    numbers = pd.read_csv(io.StringIO(cli(*flags, "--format=csv").out))
    assert numbers["method"][2] == f"'{OURS}"
    assert numbers[f"{A} > {B} > {C} acc_mean"].tolist() == pytest.approx([62, 52.1667, 61], abs=1e-4)
    assert numbers["mean acc_best"].tolist() == [False, False, True]

    assert tables.table().data["mean"][2] == "61.00 ± 0.87↑"
    assert "td.row2.col3" in tables.table(format="html")
    for html in (tables.table()._repr_html_(), tables._repr_html_()):
        assert "=Ours &lt;b&gt; &amp; 5%" in html and "<b>" not in html
    assert cli("table", "s").out.startswith(cli(*flags).out)
    assert tables.summary["method"].iloc[-1] == "er"


@pytest.mark.slow
@needs_latex
def test_three_orders_and_their_mean_fit_an_article(out, runner):
    orders = {"domains": [[A, B, C], [B, C, A], [C, A, B]]}
    tables = crossed(runner, grid=CROSSED | orders, names={"er": "Anchored memory+"})
    body = rf"\hsize=345pt\noindent {tables.table(format='latex')}"
    assert r"Overfull \hbox" not in compiled(body, out)


def test_another_swept_key_joins_the_rows_and_an_incomplete_cell_says_so(out, runner):
    def failing(settings, seed):
        return (settings["method"], settings["steps"], settings["domains"][0], seed) == ("er", 3, B, 1)

    names = {f"{A} > {B} > {C}": "Order 1", B: "RGB"}
    rows = grid(crossed(runner, failing, grid=CROSSED | {"steps": [2, 3]}, names=names), rows="method")
    assert rows[0] == "| method | steps | Order 1 | RGB→Tex→Sha | mean |"
    assert rows[-2:] == [
        "| er | 2 | 61.00 ± 2.00 | **61.00 ± 1.00**↑ | **61.00 ± 0.87**↑ |",
        "| er | 3 | 62.00 ± 2.00 | 62.50 ± 0.71 (2/3) | (incomplete) |",
    ]


def test_a_mean_never_runs_over_settings_that_differ_between_the_columns(out, runner):
    first, second = CROSSED["domains"]
    variants = {
        "both": {"grid": {"domains": [first, second]}},
        "short": {"method": "er", "domains": first},
        "long": {"method": "er", "domains": second, "steps": 3},
    }
    assert grid(crossed(runner, grid={}, variants=variants, baseline={}), rows="method", columns="domains")[
        -2:
    ] == [
        "| er | 2 | 61.00 ± 2.00 |  |  |",
        "| er | 3 |  | **62.00 ± 1.00** |  |",
    ]


def test_data_sets_are_columns_too(out, runner):
    runner.trial = scoring(lambda s: 7 * s["length"] * (1 + (s["dataset"] == B)))
    tables = tune.sweep(sweep_of(TASKS, grid={"length": [1, 2], "dataset": [A, B]}))
    assert grid(tables)[::3] == [
        "| length | shapes | colours | mean |",
        "| 2 | **14.00** | **28.00** | **21.00** |",
    ]
    assert "over the 2 data sets is 21.00, for length=2." in tables._repr_html_()


def test_a_row_of_another_protocol_has_a_name(out, runner):
    tables = tune.sweep({"name": "s", "variants": {"a": TASKS, "b": DOMAINS}})
    assert [row.split("|")[1:3] for row in grid(tables, rows="method")[2:]] == [
        ["  ", " tasks "],
        [" sequential ", " domains "],
    ]


def test_a_class_without_a_module_is_named_by_its_class(out, runner):
    class Mine(seqml.Method):
        def describe(self):
            return "mine"

    tables = tune.sweep(sweep_of(grid={"method": ["er", Mine]}, baseline={"method": "er"}))
    assert tables.summary["method"].tolist() == tables.trials["method"].tolist() == ["er", "Mine"]
    assert "inline_" not in tables._repr_html_() + tables.table(format="latex") + tables.effects.to_csv()


def test_a_table_that_cannot_be_made_is_refused(cli):
    cli("sweep", sweep_of(grid={"method": ["sequential", "er"]}, search={"space": {"lr": [0.1]}}))
    for flags, reason in {
        "--rows=metod": "Did you mean 'method'",
        "--rows=method --columns=method": "both the rows and the columns",
        "--columns=lr": "A search chooses lr",
        "--decimals=-1": "from 0 to 10",
        "--rows=method --effects": "not of the effects",
    }.items():
        run = cli("table", "s", *flags.split())
        assert (run.code, reason in run.err) == (2, True), run.err
    with pytest.raises(seqml.InputError, match="latex, md, csv, html"):
        tune.load("s").table(format="pdf")
