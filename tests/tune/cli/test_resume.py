"""`seqml resume` on a store."""

import json
import shutil
from pathlib import Path

import pytest

import tune
from tests.golden.images import write_images
from tests.tune.sweeps import DOMAINS, scripted, sweep_of

METHOD = "from seqml.methods.er import ER\n\n\nclass Mine(ER):\n    pass\n"


@pytest.fixture
def elsewhere(cli, out, monkeypatch):
    """A sweep with its own method and data has one failed trial, and the user has left its folder."""
    write_images(Path("data"))
    first, second, *_ = sorted(path.name for path in Path("data").iterdir())
    Path("code").mkdir()
    Path("code/resumed_method.py").write_text(METHOD)
    trial = DOMAINS | {"method": "resumed_method:Mine", "ways": 2, "domains": [first, f"./data/{second}"]}
    Path("code/s.yaml").write_text(json.dumps({"trial": trial}))
    cli.runner.trial = lambda job: scripted(job, status="failed" if job.seed else "done")
    done = cli("sweep", "code/s.yaml", "seeds=2", "--data=data")
    assert done.code == 1, done.err
    cli.runner.trial = scripted
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")


def test_it_finds_code_and_data_from_any_folder(cli, elsewhere):
    assert "1 stored, 1 to run" in cli("resume", "s", "--out=../runs", "--dry-run").out
    assert cli("resume", "s", "--out=../runs").code == 0
    assert [job.trial_id for job in cli.runner.jobs[2:]] == [cli.runner.jobs[1].trial_id]
    assert Path.cwd().name == "elsewhere"


def test_without_a_record_of_its_folders_it_says_what_to_do(cli, out, elsewhere, monkeypatch):
    (out / "sweeps/s/whereabouts.json").unlink()
    done = cli("resume", "s", "--out", out)
    assert (done.code, "resume it from the folder that has them" in done.err) == (2, True)
    monkeypatch.chdir(out.parent)
    shutil.copy("code/resumed_method.py", ".")
    assert (cli("resume", "s", "--data=data").code, len(cli.runner.jobs)) == (0, 3)


def test_what_cannot_be_resumed_is_refused(cli, out):
    tune.sweep(sweep_of(), data={})
    refusals = {
        "call tune.sweep again": cli("resume", "s"),
        "There is no sweep 't'": cli("resume", "t"),
        "needs --address": cli("resume", "s", "--wait-for-nodes"),
        "--address is for a sweep that runs here": cli(
            "resume", "s", "--address=auto", "--server=127.0.0.1:1"
        ),
    }
    (out / "sweeps/s/sweep.yaml").unlink()
    refusals["is missing or empty"] = cli("resume", "s")
    for words, done in refusals.items():
        assert (done.code, words in done.err) == (2, True), done.err
