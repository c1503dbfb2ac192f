"""`seqml export`."""

import shlex
import shutil
import traceback
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tune
from seqml import InputError
from seqml.runtime import revisions
from tests.tune.storage.disk import OWN, kills, named, staged, tree, with_own
from tests.tune.sweeps import DOMAINS, real, scripted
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
    added = {f"sweeps/a/{name}": Path(name).read_bytes() for name in ("one.py", "one.txt")}
    assert copy.pop("README.md")
    assert (
        copy == {path: own for path, own in tree(out).items() if own and not path.endswith(private)} | added
    )
    cli.runner.jobs = []
    assert (cli("resume", "a", "--out=new/copy").code, cli.runner.jobs) == (0, [])


def write_vectors(path, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    features = np.random.default_rng(seed).normal(size=(160, 3))
    np.savez(path, features=features, labels=np.arange(160) % 40)


def commands(folder):
    lines = (folder / "README.md").read_text().splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("seqml ")]


def test_several_sweeps_name_no_folder_and_run_from_the_export(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(home := tmp_path / "ada"))
    (project := home / "my project").mkdir(parents=True)
    monkeypatch.chdir(project)
    sets = {
        "north/set.npz": tmp_path / "sites",
        "south/set.npz": tmp_path / "sites",
        "near.npz": project / "in",
    }
    for seed, (name, folder) in enumerate(sets.items()):
        write_vectors(folder / name, seed)
    Path("mine.py").write_text(f"{OWN}        default: Path = Path(__file__).parent / 'in/near.txt'\n")
    for path in (home / "far.txt", project / "in/near.txt", home / "folder/deep/x.txt"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(path.name)
    north, south, near = (str(folder / name) for name, folder in sets.items())
    trial = {"protocol": "domains", "backbone": "mlp", "shots": 1, "queries": 2, "steps": 2, "eval_tasks": 4}
    own = {
        "method": "mine:Mine",
        "grid": {"method.table": [str(home / "far.txt"), "in/near.txt", "../folder"]},
    }

    def fails_once(job):
        if job.config.flat().get("method.table") != "../folder":
            return scripted(job)
        error = f"cannot open {tmp_path}/elsewhere/x.bin"
        where = f'File "{project}/mine.py", line 3\n{"".join(traceback.format_stack())}'
        return replace(scripted(job, status="failed"), error=error, traceback=where + error)

    cli.runner.trial = fails_once
    tune.sweep(named("computes", trial | {"domains": [near, north]}))
    a = named(
        "a",
        trial,
        grid={"domains": [["./in/near.npz", north], [south, {"name": north, "slice": "1/1"}]]},
        variants={"plain": {}, "joint": {"method": "joint"}, "own": own},
        baseline={"variant": "plain"},
        primary=[{"variant": "joint"}],
        names={south: "South"},
    )
    search = {"trials": 3, "maximize": f"val_acc.{north}", "space": {"lr": {"low": 0.01, "high": 0.1}}}
    lengths = {"domain_steps": {"~/my project/in/near.npz": 3, north: 4}}
    b = named("b", trial | {"domains": ["~/my project/in/near.npz", north]} | lengths, search=search)
    before = [tune.sweep(sweep).trials for sweep in (a, b)]
    with Path("runs/sweeps/b/sweep.yaml").open("a") as file:
        file.write("log_to: [wandb]\n")
    done = cli("export", "a", "b", copy := tmp_path / "copy", "--keep=none")
    assert (done.code, "still name" in done.out) == (0, False)
    exported = b"".join(content for content in tree(copy).values() if content)
    for private in (tmp_path, "ada/", "my project", "sites", "log_to", Path(tune.__file__).parents[1]):
        assert str(private).encode() not in exported
    assert b"x.bin" in exported and b"torch " in (copy / "README.md").read_bytes()
    assert not list(copy.rglob("*.safetensors"))
    after = [tune.load(name, copy).trials for name in "ab"]
    same = ["trial_id", "status", "acc"]
    assert all(new[same].equals(old[same]) for new, old in zip(after, before, strict=True))
    assert after[0]["domains"][0] == "near.npz > north/set.npz"
    assert after[0]["acc.near.npz"][0] == before[0]["acc../in/near.npz"][0] == 50

    for seed, name in enumerate(sets):
        write_vectors(tmp_path / "data" / name, seed)
    monkeypatch.chdir(copy)
    shutil.rmtree(home)
    shutil.rmtree(tmp_path / "sites")
    cli.runner.trial, cli.runner.jobs = scripted, []
    for command in commands(copy):
        if command[0] != "report" and "again" not in command:
            assert cli(*(tmp_path / "data" if word == "DATA" else word for word in command)).code == 0
    assert {job.trial_id for job in cli.runner.jobs} == {*before[0].query("status == 'failed'")["trial_id"]}
    assert len(cli.runner.jobs) == 2


def test_code_that_names_a_folder_is_pointed_out(cli, tmp_path):
    trial = with_own("one")
    Path("one.py").write_text(f"{OWN}\nLOGS = '{tmp_path}/logs'\n")
    tune.sweep(named("a", trial))
    assert "sweeps/a/one.py." in cli("export", "a", "copy").out.partition("still name your folders")[2]


@pytest.mark.parametrize(("keep", "stages", "weights"), [("stages", 4, 1), ("final", 0, 1), ("none", 0, 0)])
def test_keep_says_which_weights_go_along(cli, keep, stages, weights):
    cli.runner.trial = staged
    tune.sweep(named("a"))
    tune.sweep(named("b", DOMAINS | {"lr": 0.5}, keep="none"))
    cli("export", "a", "b", "copy", f"--keep={keep}")
    copy = Path("copy")
    assert (len([*copy.glob("stages/*/*")]), len([*copy.rglob("*.safetensors")])) == (stages, weights)
    cli.runner.jobs = []
    assert [cli("sweep", f"copy/sweeps/{name}/sweep.yaml", "--out=copy").code for name in "ab"] == [0, 0]
    assert cli.runner.jobs == []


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
    assert "one version of 'a'" in cli("export", "a@1", "a", "copy").err
    tune.sweep(named("b"))
    assert cli("export", "a@1", "b", "both").code == 0
    assert [tune.load(name, "both").trials["acc"][0] for name in "ab"] == [60, 70]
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
    export([Version(Store("original"), "a")], Path("copy"))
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
    Path("summary.csv").write_text("mine")
    tune.sweep(
        named("clash", with_own("one") | {"method": {"name": "one:Mine", "table": "summary.csv"}}), "other"
    )
    assert "one of seqml's files" in cli("export", "clash", "copy", "--out=other").err
    assert tree("full") == {"notes": b"mine"}
    next(out.glob("trials/*/weights.safetensors")).write_text("damaged")
    assert "missing or damaged" in cli("export", "a", "copy").err
    shutil.rmtree(out / "trials")
    assert ("missing or damaged" in cli("export", "a", "copy").err, tree("copy")) == (True, {})


def test_a_killed_export_has_no_sweep_and_can_be_repeated(runner, out, tmp_path):
    tune.sweep(named("a"))
    (target := tmp_path / "copy").mkdir()
    with kills(target) as copies:
        export([Version(Store(), "a")], target)
    assert len(copies) > 5
    for copy in copies:
        with pytest.raises(InputError, match="There is no sweep"):
            tune.load("a", copy)
    for copy in copies[:-1]:  # the last has begun to move into place
        export([Version(Store(), "a")], copy)
        assert tree(copy) == tree(target)
