"""`seqml train` on a cell of a sweep file."""

import io
import json
import pdb
import re
import sys

import pytest

import tune
from tests.tune.sweeps import DOMAINS, real, sweep_of

MINE = """import seqml
from seqml.methods.sequential import Sequential

class Mine(Sequential):
    class Options(Sequential.Options):
        fault: str = "none"

    def step(self):
        if self.options.fault == "raises":
            return {}["block"]
        if self.options.fault == "stops" and (self.domain, self.steps_done) == (0, 1):
            breakpoint()
        return super().step()

    def metrics(self):
        return {"drift": 0.00125}
"""
SEARCHED = sweep_of(search={"space": {"lr": [0.01, 0.02]}, "sampler": "grid"})


@pytest.fixture
def file(out):
    (folder := out.parent / "lab").mkdir()
    (folder / "mine.py").write_text(MINE)
    variants = {"er": {"method": "er"}, "mine": {"method": "mine:Mine"}}
    sweep = sweep_of(grid={"lr": [0.01, 0.02]}, variants=variants, seeds=[4, 5])
    (folder / "s.yaml").write_text(json.dumps(sweep))
    return "lab/s.yaml"


def test_a_cell_gives_the_sweeps_trial(cli, out, file):
    by_number = cli("train", file, "--cell", 3, "--device", "cpu")
    by_keys = cli("train", file, "variant=mine", "lr=2e-2", "seed=5", "--device", "cpu")
    assert not out.exists()
    cli.runner.trial = lambda job, other=cli.runner.trial: real(job) if job.config.code else other(job)
    for run, trial in zip((by_number, by_keys), tune.sweep(file).trials[-2:].itertuples(), strict=True):
        assert f"Trial {trial.trial_id}: done" in run.out
        assert re.search(rf"ACC +{trial.acc:.2f} +{trial.val_acc:.2f}", run.out)
        assert re.search(r"forgetting +\S+ +\S+\s+worst_acc +\S+ +\S+\s+drift +0\.00125", run.out)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["lr=0.01"], "these 2 cells, by --cell N or by KEY=VALUE:\n   0  er lr=0.01\n   2  mine lr=0.01\n"),
        (["--cell", 4], "There is no cell 4"),
        (["lr=0.5"], "None of these cells has lr=0.5. To change a setting, write trial.KEY=VALUE"),
        (["metod=er"], "Did you mean 'method'"),
        (["--cell", 0, "seed=-1"], "seed: "),
    ],
)
def test_a_bad_choice(cli, file, arguments, said):
    run = cli("train", file, *arguments)
    assert (run.code, said in run.err) == (2, True), run.err


def test_a_searched_cell_needs_its_point(cli):
    run = cli("train", SEARCHED)
    assert (run.code, "add lr=VALUE" in run.err) == (2, True)
    assert (
        tune.sweep(SEARCHED).trials.set_index("lr")["trial_id"][0.02] in cli("train", SEARCHED, "lr=0.02").out
    )
    assert "--cell needs a sweep file" in cli("train", "--cell", 0).err


def test_an_error_shows_the_users_line_first(cli, file, monkeypatch):
    of_cell = cli("train", file, "--cell", 2, "trial.method.fault=raises")
    monkeypatch.chdir("lab")
    settings = DOMAINS | {"method": "mine:Mine", "method.fault": "raises"}
    alone = cli("train", *(f"{key}={json.dumps(value)}" for key, value in settings.items()))
    for run, skipped in ((of_cell, 1), (alone, 0)):
        first, second, *_ = run.err.splitlines()[skipped:]
        assert (run.code, first, second[:9]) == (1, "mine.py:10 in step: KeyError: 'block'", "Traceback")


def test_the_bar_gives_way_to_a_debugger(cli, file, monkeypatch):
    for name, value in {"FORCE_COLOR": "1", "TERM": "xterm", "PYTHONBREAKPOINT": "pdb.set_trace"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("pdb.set_trace", lambda: pdb.Pdb(nosigint=True).set_trace(sys._getframe(1)))
    monkeypatch.setattr(
        "sys.stdin", io.StringIO("p self.steps_done + 41\nimport sys; sys.stderr.write('#')\nc\n")
    )
    run = cli("train", file, "--cell", 2, "trial.method.fault=stops")
    before, _, after = run.err.partition("#")
    assert (run.code, "(Pdb) 42" in run.out) == (0, True)
    assert ("%" in before, after) == (True, "")
