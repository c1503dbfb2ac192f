"""A user's protocol in sweeps: its metrics in searches, tables, the report and the service."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pandas as pd
import psutil
import pytest
from scipy.stats import ttest_rel

import seqml
import tune
from tests.tune.processes import HEAVY, ROOT, SEQML, alive, eventually, loaded_by_commands
from tests.tune.sweeps import DOMAINS, real, run_here, scripted, stored
from tune.analysis.sweep_results import read_results
from tune.render.report.figures import draw_figures
from tune.render.report.findings import findings
from tune.render.report.page import render
from tune.search.samplers import optuna_values
from tune.service import renderings
from tune.storage.store import Store

SOURCE = """\
import os
from pathlib import Path

import torch

import seqml


class Mine(seqml.Protocol):
    class Options(seqml.ProtocolOptions):
        width: int = 4
        shots: int = 1
        steps: int = 2
        unit: float = 1.0

    lower_is_better = LOWER

    def setup(self):
        if "SEQML_REHEARSAL" in os.environ:
            with open("rehearsals", "a") as log:
                log.write("x")
            Path(os.environ.get("NEEDED", "rehearsals")).read_text()
        self.weight = torch.zeros(1)

    def steps(self):
        return self.options.steps

    def step(self):
        self.weight += self.options.width
        return float("nan") if self.options.width == 13 else 1.0

    def score(self, split):
        width = self.options.width
        distance = abs(width - 3) + (self.seed + self.seed**2 * width) / 100 + (split == "val") / 2
        return {LEAD: distance * self.options.unit, "size": width + self.seed}
"""
MINE = {"protocol": "mine:Mine"}
GRID = {"name": "s", "trial": MINE, "grid": {"width": [1, 3, 8]}, "seeds": 3, "baseline": {"width": 1}}
SEARCH = {"name": "s", "trial": MINE, "search": {"space": {"width": [1, 3, 8]}}}
BUILT_IN_WORDS = r"ACC|BWT|\btau\b|\(%\)|percent|\bpoints\b|[Cc]lasses|data set|Meta-training"


@pytest.fixture
def write(out, runner):
    """Writes the protocol, with this name for its leading metric. Each test has a source of its own."""
    runner.trial = lambda job: real(job) if ":" in job.config.protocol else scripted(job)

    def write(lead="error", lower=None):
        source = SOURCE.replace("LEAD", repr(lead)).replace("LOWER", repr([lead] if lower is None else lower))
        Path("mine.py").write_text(f"{source}\n# {out}\n")

    write()
    return write


def results(out):
    return read_results(Store(out), "s")


@pytest.mark.parametrize("name", ["error", "acc", "forgetting", "bwt"])
@pytest.mark.parametrize("lower", [True, False])
def test_the_first_metric_leads_in_its_direction(write, cli, out, name, lower):
    write(name, [name] * lower)
    winner = 3 if lower else 8
    printed = cli("sweep", GRID | {"primary": {"width": 3}, "margin": 10}).out
    tables = tune.load("s")
    assert tables.summary.query("best")["width"].tolist() == [winner]
    by_width = tables.trials.groupby("width")[name].apply(list)
    [primary] = tables.primary.to_dict("records")
    assert (primary["metric"], primary["verdict"]) == (name, "lower")
    assert primary["p"] == pytest.approx(ttest_rel(by_width[3], by_width[1]).pvalue)
    assert tables.summary[f"{name}_verdict"].tolist() == ["baseline", "lower", "higher"]
    assert [tables.summary[f"{each}_p_equivalent"].count() for each in (name, "size")] == [2, 0]
    assert (f"Lower {name} is better" in printed) == lower
    assert re.search(rf"\| {winner} \| \*\*", cli("table", "s", "--format=md", f"--metrics={name}").out)
    leader = list(findings(results(out)))[1]
    assert re.match(rf"The {'lowest' if lower else 'highest'} mean {name} .* for width={winner}\. ", leader)
    assert [each.name for each in draw_figures(results(out))] == ["by-width", "training-curves"]
    assert tune.sweep(SEARCH).summary["width"].tolist() == [winner]


def test_nothing_speaks_of_the_built_in_protocols(write, cli, out):
    printed = cli("sweep", GRID | {"grid": {"width": [1, 3], "shots": [1, 2]}}).out
    tables, sweep = tune.load("s"), results(out)
    assert list(tables.trials)[4:11] == [
        "width",
        "shots",
        "error",
        "val_error",
        "size",
        "val_size",
        "seconds",
    ]
    assert not [name for name in (*tables.trials, *tables.summary) if re.search("acc|bwt|tau", name)]
    assert tables.summary["caveats"].isna().all()
    page = re.sub(r"<style>.*</style>|<h2 id=\"provenance\">.*", "", render(sweep, [], ""), flags=re.S)
    texts = [printed, page, repr(renderings.live_tables(str(out), "s", renderings.TableOptions()))]
    texts += [cli("table", "s", *options).out for options in (["--effects"], ["--format=latex"])]
    for each in draw_figures(sweep):
        texts += [each.caption, *(axes.get_xlabel() + axes.get_ylabel() for axes in each.figure.axes)]
    assert ", the lowest mean" not in page and "Further metrics" not in page
    assert re.findall(BUILT_IN_WORDS, "\n".join(texts)) == []


def test_a_metric_called_error_hides_no_failure(write, cli, out):
    run = cli("sweep", GRID, "width=[1,13]")
    assert "3 trials diverged. The first: the loss" in run.err
    trials = pd.read_csv(out / "sweeps/s/trials.csv").query("seed == 0")
    assert trials["error"].fillna(-1).tolist() == [2, -1]
    assert trials["error_message"].fillna("").str[:8].tolist() == ["", "the loss"]
    assert "no longer finite" in render(results(out), [], "")


def test_tiny_figures_do_not_tie(write, out):
    summary = tune.sweep(GRID, overrides=["unit=1e-10"]).summary
    assert summary["best"].tolist() == [False, True, False]
    assert summary["error_verdict"].tolist() == ["baseline", "lower", "higher"]
    assert "for width=3. Next is width=1" in next(findings(results(out)))


def test_a_sampler_ranks_any_score_above_none():
    told = [optuna_values(score, ["-val_acc"]) for score in (None, [-1e300], [-2e3], [-100.0], [-3.0])]
    assert told == sorted(told) and told[-2:] == [[-100.0], [-3.0]]


def test_protocols_that_share_a_name_for_a_metric_keep_their_own_meaning(write, cli, out):
    write("acc")
    variants = {
        "mine": MINE | {"grid": {"width": [1, 3]}},
        "built-in": DOMAINS | {"grid": {"method": ["sequential", "er"]}},
    }
    printed = cli("sweep", {"name": "s", "variants": variants, "seeds": 3, "baseline": {"width": 1}}).out
    assert re.findall(r"^variant .*", printed, re.M)[0].split() == ["variant", "width", "acc", "size", "n"]
    assert re.findall(r"^variant .*", printed, re.M)[1].split() == ["variant", "method", "ACC", "BWT", "n"]
    tables = tune.load("s")
    assert tables.summary["best"].tolist() == [False, True, True, True]
    assert tables.effects.query("metric == 'acc'")["protocol"].tolist() == ["mine:Mine", "domains"]
    effects = cli("table", "s", "--effects", "--format=md").out.split("Effects on ")
    assert [(each[:3], "mine:Mine" in each, "domains" in each) for each in effects[1:4]] == [
        ("acc", True, False),
        ("siz", True, False),
        ("ACC", False, True),
    ]
    assert "by-width-mine-Mine" in [each.name for each in draw_figures(results(out))]
    assert "the lowest mean acc" in (page := render(results(out), [], "")) and "highest mean ACC" in page


def test_in_a_grid_of_protocols_each_search_has_its_own_objective_and_panel(write, out):
    trial = {key: value for key, value in DOMAINS.items() if key not in ("protocol", "steps")}
    grid, search = {"protocol": ["domains", "mine:Mine"], "shots": [1]}, {"space": {"steps": [1, 2]}}
    summary = tune.sweep({"name": "s", "trial": trial, "grid": grid, "search": search}).summary
    assert [note.split()[-1] for note in summary["notes"]] == ["val_acc", "-val_error"]
    [history] = [each for each in draw_figures(results(out)) if each.name == "search-history"]
    assert [axes.get_ylabel() for axes in history.figure.axes] == ["val_acc", "val_error"]


def test_a_metric_cannot_take_the_column_of_another_protocols_key(write, cli, out):
    write("depth")
    variants = {"mine": MINE, "built-in": DOMAINS}
    run = cli("sweep", {"variants": variants})
    assert (run.code, "depth is both a swept key and a metric" in run.err, out.exists()) == (2, True, False)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("search.maximize=error", "validation scores only. Write -val_error"),
        ("search.maximize=val_error", "lower is better for val_error. Write -val_error"),
        ("search.maximize=val_acc", "this cell has no val_acc. Choose from: -val_error, val_size."),
        ("search.maximize=[val_size,val_eror]", "no searched cell has val_eror. Did you mean '-val_error'"),
        ("margin={acc: 1}", "no metric 'acc'. Choose from: error, size."),
        ("margin={val_error: 1}", "no metric 'val_error'"),
        ("widht=3", "widht: unknown key. Did you mean 'width'"),
    ],
)
def test_a_fault_is_refused_with_the_protocols_own_names(write, cli, override, message):
    run = cli("sweep", SEARCH, override)
    assert (run.code, message in run.err) == (2, True), run.err


def test_a_search_halves_its_steps_after_one_rehearsal(write, cli):
    run = cli(
        "sweep", SEARCH, "steps=6", "search.halving.min_steps=2", "search.maximize=[-val_error,val_size]"
    )
    assert run.code == 0, run.err
    points = tune.load("s").points
    assert points.query("chosen")[["width", "steps", "val_error@2"]].values.tolist() == [[3, 6, 0.5]]
    assert Path("rehearsals").read_text() == "x"


def test_without_a_rehearsal_a_search_names_its_objective(write, cli, out, monkeypatch):
    monkeypatch.setenv("NEEDED", "only-on-the-workers")
    write("gain", ["size"])
    assert "search.maximize: name the objective" in cli("sweep", SEARCH).err
    assert "primary: name the comparison's `metric`" in cli("sweep", GRID | {"primary": {"width": 3}}).err
    assert tune.sweep(SEARCH, overrides=["search.maximize=val_gain"]).summary["width"].tolist() == [8]
    assert tune.sweep(GRID).summary["best"].tolist() == [False, False, True]


@pytest.mark.parametrize("rehearsed", [True, False])
def test_a_sweep_without_a_result_has_its_tables(write, cli, out, runner, monkeypatch, rehearsed):
    monkeypatch.setenv("NEEDED", "rehearsals" if rehearsed else "only-on-the-workers")
    write("gain", [])
    runner.trial = lambda job: scripted(job, status="failed")
    run = cli("sweep", GRID | {"primary": {"width": 3, "metric": "gain"}})
    assert (run.code, "The first: it broke" in run.err) == (1, True)
    assert ("gain_mean" in tune.load("s").summary) == rehearsed
    assert cli("report", "s").code == 0


def test_a_protocol_that_fails_is_refused_for_that_and_can_be_debugged(write, cli):
    Path("mine.py").write_text(Path("mine.py").read_text().replace("+= self.options.width", "+= missing"))
    assert re.search(r"trying a training step .*mine.py, line \d+: NameError", cli("sweep", SEARCH).err)
    assert "Traceback" in cli("train", SEARCH, "width=3").err


def test_the_commands_for_one_trial(write, cli, out):
    printed = cli("train", "protocol=mine:Mine", "unit=1e-5").out
    assert [line.split() for line in printed.splitlines()[-2:]] == [
        ["error", "1e-05", "1.5e-05"],
        ["size", "4", "4"],
    ]
    trial_id = tune.sweep(GRID, overrides=["steps=5"]).trials["trial_id"][3]
    assert "is identical" in cli("rerun", trial_id).out
    model = tune.load_model(trial_id)
    assert isinstance(model, seqml.Protocol) and model.weight.tolist() == [15]
    assert "0 to run" in cli("resume", "s").err
    assert cli("export", "s", "copy").code == 0
    assert tune.load("s", "copy").summary.equals(tune.load("s").summary)


def test_an_edit_shows_in_the_versions_and_tables_never_run_the_code(write, cli):
    tune.sweep(GRID)
    write(lower=[])
    tune.sweep(GRID)
    Path("mine.py").unlink()
    assert tune.load("s").versions["changes"][1] == "the code mine:Mine changed"
    assert tune.load(["s", "s@1"]).summary.query("best")["width"].tolist() == [8, 8]
    assert not loaded_by_commands("table s", "status s") & {*HEAVY, "mine"}


def test_the_class_itself_can_be_swept(out, runner):
    class Inline(seqml.Protocol):
        class Options(seqml.ProtocolOptions):
            level: float = 1.0

        def steps(self):
            return 0

        def step(self):
            return 0

        def score(self, split):
            return {"gain": self.options.level}

    runner.trial = real
    tables = tune.sweep({"trial": {"protocol": Inline}, "grid": {"level": [1, 2]}}, overrides=["level=[3,4]"])
    assert tables.summary["gain_mean"].tolist() == [3, 4]


@pytest.mark.ray
@pytest.mark.slow
def test_the_example_runs_a_search_across_a_kill(out, no_report, monkeypatch):
    example, overrides = ROOT / "examples/sine.yaml", ["search.trials=2", "search.final_seeds=[1]"]
    overrides += ["resources.gpus=0"]
    command = [*SEQML, "sweep", example, *overrides, "--checkpoint-seconds=0"]
    environment = os.environ | {"RAY_OVERRIDE_RESOURCES": json.dumps({"CPU": 1}), "PYTHONPATH": str(ROOT)}
    store = Store(out)

    def in_mid_trial():
        """A later trial than the first, and far from its end."""
        assert process.poll() is None
        for path in out.glob("trials/*/checkpoint") if any(out.glob("trials/*/result.json")) else ():
            if (checkpoint := store.trial(path.parent.name).checkpoint()) and 0 < checkpoint.fraction < 0.5:
                return path.parent.name
        return None

    with subprocess.Popen(command, env=environment, start_new_session=True) as process:
        try:
            broken = eventually(in_mid_trial, pause=0.02)
            os.kill(process.pid, signal.SIGSTOP)
            children = psutil.Process(process.pid).children(recursive=True)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
    eventually(lambda: not alive(children))
    assert not tune.load("sine").summary["complete"].any()
    fraction = store.trial(broken).checkpoint().fraction

    run = subprocess.run(command[:-1], env=environment, capture_output=True, text=True, timeout=600)
    assert run.returncode == 0, run.stderr
    assert stored(out, broken)["provenance"]["resumed"] == [{"at": fraction}]
    assert "The lowest mean error" in (out / "sweeps/sine/report.html").read_text()

    monkeypatch.setattr("tune.execution.trial_queue.run_on_ray", run_here)
    tune.sweep(example, "unbroken", overrides=overrides)
    files = ["sweeps/sine/summary.csv", "sweeps/sine/points.csv", f"trials/{broken}/weights.safetensors"]
    for file in files:
        assert (out / file).read_bytes() == Path("unbroken", file).read_bytes()
