"""Markdown and LaTeX as the papers lay their tables out."""

import re
import shutil
import subprocess

import pytest

from tests.tune.sweeps import DOMAINS, scoring, sweep_of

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
        "| method | 1 shot ACC | 1 shot BWT | 1 shot n | 2 shots ACC | 2 shots BWT | 2 shots n |",
        "| --- | ---: | ---: | ---: | ---: | ---: | ---: |",
        "| sequential | 14.00 | **-14.00** | 1 | 28.00 | **-14.00** | 1 |",
        "| er | **28.00** | -28.00 | 1 | **56.00** | -28.00 | 1 |",
        "| joint | 21.00 |  | 1 | 42.00 |  | 1 |",
    ]


def test_what_a_row_no_longer_says_becomes_a_footnote(cli):
    small = ["trial.domains=[synthetic-shapes]", "trial.image_size=8", "trial.depth=2", "seeds=1"]
    cli("sweep", "domains-table1", "--name", "s", *small)
    text, rows = cli("table", "s", "--format", "md").out, table(cli)
    assert len(rows) == 2 + 9
    assert rows[0].startswith("| method | protonet ACC | protonet BWT | protonet n | anil ACC |")
    assert "[a] method.strength=5\n" in text
    assert "[c] variant anil-joint\n" in text
    assert rows[-1].count("[c]") == 1


def test_cells_that_would_share_a_place_keep_their_own_rows(cli):
    variants = {"a": {"learner": "anil"}, "b": {"learner": "anil", "steps": 3}, "c": {}}
    cli("sweep", sweep_of(grid={"method": ["sequential", "er"]}, variants=variants))
    assert len(table(cli)) == 2 + 6


@pytest.mark.slow
@needs_latex
def test_the_latex_compiles(cli, out):
    names = ["=1+1", "[a]_b|<i>*", r"50% & $x^2 #{~}\input{x} é -- “q”"]
    cli.runner.trial = scoring(lambda s: None if s["steps"] == 3 else s["steps"] * 8 + s["shots"])
    variants = {name: {"steps": n + 1} for n, name in enumerate(names)}
    orders = {"permutations": ["synthetic-shapes", "synthetic-colours"]}
    grid = {"shots": [1, 2], "domains": orders}
    cli("sweep", sweep_of(grid=grid, variants=variants, baseline={"variant": names[0]}, seeds=3))
    body = "".join(
        cli("table", "s", "--format", "latex", *flag).out for flag in ([], ["--effects"], ["--orders"])
    )
    assert all(part in body for part in (r"\cmidrule", r"\textbf", r"\textsuperscript{[a]}", "$<$ 0.001"))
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
