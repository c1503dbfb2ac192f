"""Runs every code block of docs/recipes.md, with smaller trials and without Ray.

Each recipe starts in a copy of the folder that the page's introduction leaves. A block is saved if the
sentence before it ends with a file's name. Otherwise `sh` and `python` blocks run, and each line of a `text`
block must have been printed, with `...` for anything. A recipe without a `text` block needs a check below.
"""

import io
import re
import shlex
import shutil
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import pandas as pd
import pytest
import torch

import tune
from seqml.runtime.pilot import run_pilot
from tests import tiny
from tests.test_tutorial import BLOCK, make_images
from tests.tune.sweeps import run_here
from tune.cli import main
from tune.execution.estimate.pilots import PilotQueue

pytestmark = pytest.mark.slow
PAGE = (Path(__file__).parents[1] / "docs" / "recipes.md").read_text("utf-8")
INTRODUCTION, *SECTIONS = re.split(r"^## (.*)\n", PAGE, flags=re.M)
RECIPES = dict(zip(SECTIONS[::2], SECTIONS[1::2], strict=True))
MOST = {"steps": 2, "eval_tasks": 2, "eval_runs": 1, "filters": 4, "image_size": 16, "trials": 2}
CHECKS = {}


def shrunk(text):
    setting = rf"\b({'|'.join(MOST)})(: |=)(\d+)"
    return re.sub(setting, lambda match: f"{match[1]}{match[2]}{min(int(match[3]), MOST[match[1]])}", text)


class Reader:
    """Follows a part of the page in the working folder."""

    def __init__(self, patch):
        self.patch = patch
        self.outputs = []
        self.variables = {}
        self.resources = None
        patch.setenv("COLUMNS", "200")
        patch.setattr("tune.execution.trial_queue.run_on_ray", self.run_trials)
        patch.setattr("tune.execution.controller.write_report", lambda tables, unless_current: None)

    def run_trials(self, queue, resources, launch):
        self.resources = resources
        if not isinstance(queue, PilotQueue):
            return run_here(queue, resources, launch)
        while job := queue.take():
            queue.finished(job, run_pilot(job.config, job.seed, job.datasets))
        return 1

    def follow(self, section):
        blocks = BLOCK.findall(section)
        assert 2 * len(blocks) == section.count("```") > 0
        for name, language, text in blocks:
            if name:
                Path(name).write_text(shrunk(text))
            elif language == "sh":
                for command in text.replace("\\\n", "").splitlines():
                    self.run_command(shrunk(command))
            elif language == "python":
                with redirect_stdout(io.StringIO()) as printed:
                    exec(shrunk(text), self.variables)
                self.outputs.append(printed.getvalue())
            else:
                assert language == "text", f"Nothing runs this block. Name its file before it:\n{text}"
                for line in text.splitlines():
                    assert re.search(".*".join(map(re.escape, line.split("..."))), "".join(self.outputs))

    def run_command(self, command):
        command, _, target = command.partition(" > ")
        words = shlex.split(command, comments=True)
        assert words[0] == "seqml"
        if "ID" in words:
            words[words.index("ID")] = tune.load("study").trials["trial_id"].iloc[-1]
        self.patch.setattr(sys, "argv", words)
        streams = [io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2)]
        with redirect_stdout(streams[0]), redirect_stderr(streams[1]), pytest.raises(SystemExit) as stop:
            main()
        out, err = (stream.buffer.getvalue().decode() for stream in streams)
        assert stop.value.code == 0, f"{command}\n{out}{err}"
        if target:
            Path(target).write_text(out)
        self.outputs.append(out + err)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        Reader(patch).follow(INTRODUCTION)
    return folder


@pytest.mark.parametrize("title", RECIPES)
def test_recipe(title, study, tmp_path, monkeypatch, request):
    section = RECIPES[title]
    monkeypatch.chdir(shutil.copytree(study, tmp_path / "study"))
    make_images(section)
    if has_text := "intents.csv" in section:
        pd.DataFrame(tiny.sentences(classes=5, count=10), columns=["text", "label"]).to_csv("intents.csv")
    if "name: pretrained" in section or has_text:
        model = request.getfixturevalue("text_model" if has_text else "pretrained")
        monkeypatch.setattr("huggingface_hub.snapshot_download", lambda **_: model)
    reader = Reader(monkeypatch)
    reader.follow(section)
    if title in CHECKS:
        CHECKS[title](reader)
    else:
        assert "```text" in section, "Show what the recipe prints, or give it a check."


def test_every_check_has_its_recipe():
    assert CHECKS.keys() <= RECIPES.keys()


def checks(title):
    return lambda check: CHECKS.setdefault(title, check)


def summary(name):
    cells = tune.load(name).summary
    assert cells["complete"].all()
    return cells


@checks("Get an untrained baseline")
def _(reader):
    trials = tune.load("untrained").trials.query("method == 'untrained'")
    assert len(trials) == 3 and trials["acc"].notna().all()
    assert (trials[["bwt", "cost.compute"]] == 0).all(axis=None)


@checks("Get upper and lower bounds")
def _(reader):
    cells = summary("bounds").set_index("method")
    assert list(cells.index) == ["sequential", "er", "joint", "independent"]
    assert cells["acc_mean"].notna().all()
    assert cells["bwt_mean"]["independent"] == 0


@checks("Compare methods over domain orders")
def _(reader):
    tables = tune.load("orders")
    assert len(summary("orders")) == 2 * 3
    assert list(tables.orders.query("metric == 'acc'")["orders"]) == [3, 3]
    assert "method" in set(tables.effects["key"])
    assert all("sequential" in printed and "er" in printed for printed in reader.outputs[1:3])
    assert Path("table.tex").read_text().count(r"\begin{tabular}") == 1


@checks("Tune every method equally, and report on fresh seeds")
def _(reader):
    tables = tune.load("tuned")
    points = tables.points.groupby("method")
    assert points["lr"].count().to_dict() == {"sequential": MOST["trials"], "er": MOST["trials"]}
    assert points["method.replay_weight"].count().to_dict() == {"sequential": 0, "er": MOST["trials"]}
    assert sorted(tables.trials.query("reported")["seed"]) == [10, 10, 11, 11, 12, 12]


@checks("Vary the memory size")
def _(reader):
    assert list(summary("memory")["method"]) == ["sequential", "er", "er", "er"]
    trials = tune.load("memory").trials.query("method == 'er'")
    assert (trials["cost.memory"] / trials["method.memory_tasks"]).nunique() == 1
    assert "memory" in reader.outputs[-1]


@checks("Tell the methods less")
def _(reader):
    cells = summary("harder").set_index(["boundaries", "method"])
    assert list(cells["routing_acc_mean"].dropna().index) == [("known", "sequential"), ("known", "er")]
    assert (cells.xs("er", level="method")["cost.memory_mean"] == 12 * 75).all()


@checks("Vary the sequence length")
def _(reader):
    assert len(summary("longer")) == 4
    assert set(tune.load("longer").curves.groupby("trial_id")["domain"].nunique()) == {2, 4}
    assert summary("length")[["length", "eval_length"]].to_numpy().tolist() == [
        [1, 5],
        [1, 10],
        [3, 5],
        [3, 10],
    ]


@checks("Learn classes one after another")
def _(reader):
    assert list(summary("classes")["inner"]) == ["prototypes", "gemcl", "ridge"]
    model, later, query, answers = map(reader.variables.get, ("model", "later", "query", "answers"))
    assert later.logits(query).equal(model.logits(query))
    assert (later.predict(query) == answers).mean() > 1 / 20


@checks("Use my own images")
def _(reader):
    assert re.search(r"^val +5 ", reader.outputs[0], re.M)
    assert tune.load("mine").trials[["acc.images/birds", "acc.images/signs"]].notna().all(axis=None)


@checks("Use a pretrained backbone")
def _(reader):
    frozen, tuned = tune.load("pretrained").trials["trial_id"]
    frozen, tuned = (tune.load_model(trial_id).backbone.parameters() for trial_id in (frozen, tuned))
    change = max((a - b).abs().max() for a, b in zip(frozen, tuned, strict=True))
    assert 0 < change < 1e-4


@checks("Classify sentences")
def _(reader):
    model, table = reader.variables["model"], reader.variables["table"]
    features, names = model.embed(table.text), table.label[::10].to_numpy()
    nearest = torch.cdist(features, features.view(5, 10, -1).mean(1)).argmin(1)
    assert list(model.predict(table.text)) == list(names[nearest])
    assert reader.outputs[0].strip("[']\n") in names


@checks("Write my own method, and see what a batch holds")
def _(reader):
    assert list(summary("noisy")["method.scale"].dropna()) == [0.1, 0.3]
    assert tune.load("noisy").curves.groupby("method.scale")["loss"].mean().nunique() == 2


@checks("Debug one trial")
def _(reader):
    status, _, train = reader.outputs
    assert "6 done" in status
    (trial_id,) = tune.load("study").trials.query("method == 'er' and seed == 1")["trial_id"]
    assert f"Trial {trial_id}: done" in train


@checks("Make a LaTeX table")
def _(reader):
    latex = Path("table.tex").read_text()
    assert r"\toprule" in latex
    assert re.search(r"^er( &[^&]*\\pm[^&]*){3}", latex, re.M)


@checks("Get the results in pandas")
def _(reader):
    tables = reader.variables["tables"]
    assert (len(tables.summary), len(tables.trials)) == (2, 6)
    assert set(tables.curves["trial_id"]) == set(tables.trials["trial_id"])


@checks("Classify with a trained model")
def _(reader):
    assert reader.variables["predicted"].shape == reader.variables["answers"].shape
    assert float(reader.outputs[0]) > 1 / 5


@checks("Know the cost beforehand")
def _(reader):
    assert re.search(r"14 to run.*^Time: .*^Memory: .*^Disk: ", reader.outputs[0], re.M | re.S)
    assert len(tune.load("study").trials) == 6


@checks("Share a GPU among trials")
def _(reader):
    assert (reader.resources.gpus, reader.resources.cpus) == (0.25, 1)


@checks("Hand results to a co-author")
def _(reader):
    ours = tune.load("study").trials
    shutil.rmtree("runs")
    theirs = tune.load("study", out="for-ada").trials
    assert theirs[["trial_id", "acc"]].equals(ours[["trial_id", "acc"]])
    assert tune.load_model(theirs["trial_id"][0], out="for-ada")
