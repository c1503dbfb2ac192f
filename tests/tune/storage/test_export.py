"""`seqml export`."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import tune
from seqml import InputError
from seqml.runtime import revisions
from tests.tune.storage.disk import kills, named, staged, tree, with_own
from tests.tune.sweeps import real, scripted
from tune.storage import files
from tune.storage.export import export
from tune.storage.store import Store
from tune.storage.versions import Version


def test_it_has_the_sweep_alone_and_nothing_of_this_machine(cli, out, tmp_path):
    cli.runner.trial = staged
    tune.sweep(named("other", with_own("two")))
    tables = tune.sweep(named("a", with_own("one"), seeds=2))
    for path in (
        "sweeps/a/log.txt",
        "sweeps/a/report.html",
        f"trials/{tables.trials['trial_id'][0]}/output.txt",
    ):
        (out / path).write_text(str(tmp_path))
    assert cli("export", "a", "new/copy").out == f"Exported a to {tmp_path}/new/copy: 2 done\n"
    copy = {path: content for path, content in tree("new/copy").items() if content}
    assert not any(str(tmp_path).encode() in content for content in copy.values())
    assert tune.load("a", "new/copy").trials.equals(tables.trials)
    cli("remove", "other")
    cli("gc", "--yes")
    private = ("log.txt", "report.html", "output.txt", "whereabouts.json")
    assert copy == {path: own for path, own in tree(out).items() if own and not path.endswith(private)}
    cli.runner.jobs = []
    assert (cli("resume", "a", "--out=new/copy").code, cli.runner.jobs) == (0, [])


@pytest.mark.slow
def test_its_model_is_the_originals(cli):
    cli.runner.trial = real
    [trial_id] = tune.sweep(named("a")).trials["trial_id"]
    cli("export", "a", "copy")
    images = np.ones((1, 8, 8), np.uint8)
    assert tune.load_model(trial_id, "copy").embed(images).equal(tune.load_model(trial_id).embed(images))


def test_an_earlier_version_has_its_own_results_and_keep(cli, monkeypatch):
    cli.runner.trial = staged
    tune.sweep(named("keeps all"))
    before = tune.sweep(named("a", keep="none")).trials
    monkeypatch.setitem(revisions.CORRECTIONS, "sampling", ["classes came twice"])
    cli.runner.trial = lambda job: scripted(job, [[70.0], [70.0, 70.0]])
    tune.sweep(named("a"), stale="rerun")
    assert cli("export", "a@1", "copy").code == 0
    assert tune.load("a", "copy").trials.equals(before)
    assert [path.name for path in sorted(Path("copy").glob("[ts][rt]*/*/*"))] == [
        "result.json",
        "scores.json",
    ]


def test_a_result_that_is_superseded_meanwhile_is_still_the_one(runner, out, monkeypatch):
    before, read = tune.sweep(named("a"), "original").trials, files.read_bytes

    def supersede(path):
        if path.name == "weights.safetensors" and runner.jobs:
            job = runner.jobs.pop()
            Store("original").trial(job.trial_id).save(scripted(job, [[70.0], [70.0, 70.0]]))
        return read(path)

    monkeypatch.setattr(files, "read_bytes", supersede)
    export(Version(Store("original"), "a"), Path("copy"))
    assert (runner.jobs, tune.load("a", "copy").trials.equals(before)) == ([], True)


def test_what_is_refused(cli, out):
    tune.sweep(named("a"))
    Path("full").mkdir()
    Path("full/notes").write_text("mine")
    for name, target, message in (
        ("a", "full", "is not empty"),
        ("a", "runs", "is not empty"),
        ("a", "full/notes", "Cannot write to"),
        ("b", "copy", "There is no sweep 'b'"),
    ):
        done = cli("export", name, target)
        assert (done.code, message in done.err) == (2, True)
    assert tree("full") == {"notes": b"mine"}
    next(out.glob("trials/*/weights.safetensors")).write_text("damaged")
    assert "missing or damaged" in cli("export", "a", "copy").err
    shutil.rmtree(out / "trials")
    assert ("missing or damaged" in cli("export", "a", "copy").err, tree("copy")) == (True, {})


def test_a_killed_export_has_no_sweep_and_can_be_repeated(runner, out, tmp_path):
    tune.sweep(named("a"))
    (target := tmp_path / "copy").mkdir()
    with kills(target) as copies:
        export(Version(Store(), "a"), target)
    assert len(copies) > 5
    for copy in copies:
        with pytest.raises(InputError, match="There is no sweep"):
            tune.load("a", copy)
    for copy in copies[:-1]:  # the last has begun to move into place
        export(Version(Store(), "a"), copy)
        assert tree(copy) == tree(target)
