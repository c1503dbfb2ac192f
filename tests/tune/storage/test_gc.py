"""`seqml gc` and `seqml remove`."""

import os
import shlex
import shutil
import subprocess
import threading
from contextlib import suppress

import pytest

import tune
from seqml import InputError
from seqml.runtime import revisions
from seqml.runtime.result import Checkpoint
from tests.tune.storage.disk import kills, named, staged, tree, with_own
from tests.tune.sweeps import DOMAINS, TASKS, run_here, scripted, stored
from tune.execution import pending
from tune.service.submission_file import Submission
from tune.storage import files
from tune.storage.collection import collect, forget
from tune.storage.reservations import store_lock
from tune.storage.stage_files import StageFiles
from tune.storage.store import Store
from tune.storage.stored_trial import find
from tune.storage.trial_folder import TrialFolder
from tune.storage.versions import Version

PARTIAL = "." + "ab" * 16


class Busy(Exception):
    pass


def refuse_to_wait():
    raise Busy


def gc(out=None):
    """How many of each kind it removed."""
    sizes = collect(Store(out), remove=True, waiting=refuse_to_wait).sizes
    return {kind: len(own) for kind, own in sizes.items() if kind != "locks"}


def remove(name):
    forget(Version(Store(), name), refuse_to_wait)


def statuses(name, out=None):
    store = Store(out)
    manifest = store.manifest(name)
    return [store.trial(each).reported(manifest.results.get(each)).status for each in manifest.trial_ids()]


def test_it_shows_and_then_removes_exactly_what_a_removed_sweep_added(cli, out):
    cli.runner.trial = staged
    tune.sweep(named("a", with_own("one")))
    alone = tree(out)
    tune.sweep(named("b", variants={"shared": with_own("one"), "own": with_own("two")}))
    assert cli("gc").out == "There is nothing to remove.\n"
    assert cli("remove", "b").code == 0
    before = tree(out)
    *rows, ending = cli("gc").out.splitlines()
    kinds = "results", "weights", "stages", "code copies", "files", "removed sweeps"
    assert {row[:14].strip(): row[14:].split()[0] for row in rows} == dict.fromkeys(kinds, "1")
    assert tree(out) == before
    size = sum(len(content or b"") for path, content in before.items() if path not in alone)
    assert ending == f"No sweep needs these {size / 1000:.1f} kB. Add --yes to remove them."
    assert cli("gc", "--yes").out.endswith(f"Removed {size / 1000:.1f} kB.\n")
    assert tree(out) == alone


def test_a_removal_can_be_undone_as_it_says(cli, out):
    tune.sweep(named("it's"))
    before = tune.load("it's").trials
    undo = cli("remove", "it's").out.partition("undo this: ")[2]
    assert (Store().names(), cli("remove", "it's").code) == ([], 2)
    subprocess.run(shlex.split(undo), check=True)
    assert tune.load("it's").trials.equals(before)


@pytest.mark.parametrize("forgotten", ["a@1", "a"])
def test_a_superseded_result_stays_while_some_version_reports_it(cli, out, monkeypatch, forgotten):
    [trial_id] = tune.sweep(named("a")).trials["trial_id"]
    shutil.copytree(out / "sweeps/a", out / "sweeps/old")
    monkeypatch.setitem(revisions.CORRECTIONS, "sampling", ["classes came twice"])
    cli.runner.trial = lambda job: scripted(job, [[70.0], [70.0, 70.0]])
    tune.sweep(named("a"), stale="rerun")
    if forgotten == "a@1":
        remove("old")
        assert gc() == {"removed sweeps": 1}
        assert "kept only for earlier versions (a@1)" in cli("gc").out
    assert cli("remove", forgotten).code == 0
    assert gc() == {"removed sweeps": 1, "results": 1, "weights": 1}
    left, acc = ("a", 70) if forgotten == "a@1" else ("old", 60)
    assert tune.load(left).trials["acc"].tolist() == [acc]
    assert find(Store(), trial_id).metrics["acc"] == acc


def test_weights_and_stages_stay_only_while_a_sweep_that_reports_them_keeps_them(runner, out):
    runner.trial = staged
    for keep in ("stages", "final", "none"):
        [trial_id] = tune.sweep(named(keep, keep=keep)).trials["trial_id"]
    assert (gc(), len(list(out.glob("stages/*/*")))) == ({}, 4)
    remove("stages")
    assert gc() == {"removed sweeps": 1, "stages": 2}
    remove("final")
    assert gc() == {"removed sweeps": 1, "weights": 1}
    assert statuses("none") == ["done"]
    with pytest.raises(InputError, match=r"were not kept: .*`keep: none`"):
        tune.load_model(trial_id)


def test_a_finished_sweep_removes_its_own_stages_that_no_other_keeps(runner, out):
    runner.trial = staged
    tune.sweep(named("other"))
    tune.sweep(named("gone", seeds=[5]))
    remove("gone")
    before = tree(out / "stages")
    tune.sweep(named("a", DOMAINS | {"lr": 0.1}, seeds=2, keep="final"))
    assert tree(out / "stages") == before


def test_a_damaged_sweep_stops_no_other_from_finishing(cli, out):
    cli.runner.trial = staged
    tune.sweep(named("other"))
    (out / "sweeps/other/manifest.json").write_text("{")
    done = cli("sweep", named("a", keep="none"))
    assert (done.code, "stages stay until" in done.err, len(list(out.glob("stages/*/*")))) == (0, True, 4)


@pytest.mark.parametrize("ending", ["failed", "interrupted"])
def test_an_unfinished_trial_keeps_its_checkpoint_and_the_stages_that_it_wrote(out, runner, ending):
    def trial(job):
        Store().trial(job.trial_id).save_checkpoint(Checkpoint(b"state", 0.5, 1.0, {}))
        staged(job)
        if ending == "interrupted":
            raise KeyboardInterrupt
        return scripted(job, status="failed")

    runner.trial = trial
    with suppress(KeyboardInterrupt):
        tune.sweep(named("a", keep="none"))
    runner.trial = scripted
    tune.sweep(named("a", seeds=[1], keep="final"))  # so that it is an earlier version's
    assert (gc(), len(list(out.glob("stages/*/*")))) == ({}, 4)
    remove("a")
    gone = gc()
    assert (gone["stages"], gone.get("checkpoints", 0)) == (2, ending == "interrupted")
    assert set(tree(out)) == {"sweeps", "trials", "stages"}


def test_a_result_that_a_pending_trial_will_take_stays(out, runner):
    runner.trial = lambda job: scripted(job, status="failed")
    tune.sweep(named("a"))
    (out / "sweeps/a/reserved.log").unlink()  # as an older seqml left it
    runner.trial = scripted
    tune.sweep(named("b"))
    remove("b")
    assert gc() == {"removed sweeps": 1}
    assert (tune.sweep(named("a")).trials["status"].tolist(), len(runner.jobs)) == (["done"], 2)


@pytest.mark.parametrize(
    ("place", "text", "message"),
    [
        ("a", "{", "is damaged"),
        ("a", None, "or missing"),
        ("a", '{"format": 2}', "Upgrade seqml"),
        ("a/history/1", "", "is damaged"),
    ],
)
def test_it_refuses_if_it_cannot_tell_what_a_sweep_reports(cli, out, place, text, message):
    for seeds in (1, [2]):
        tune.sweep(named("a", seeds=seeds))
    path = out / "sweeps" / place / "manifest.json"
    path.unlink() if text is None else path.write_text(text)
    before = tree(out)
    done = cli("gc", "--yes")
    assert (done.code, message in done.err, str(path) in done.err, tree(out)) == (2, True, True, before)
    assert cli("remove", place.replace("/history/", "@")).code == 0
    assert gc()["results"] == 2 - (place != "a")


def test_it_refuses_other_stores_that_it_cannot_read(cli, out):
    assert "is not a store" in cli("gc", "--yes").err
    [trial_id] = tune.sweep(named("a")).trials["trial_id"]
    (out / "sweeps/unmounted").symlink_to("/nowhere/at/all")
    assert "a link that leads nowhere" in cli("gc", "--yes").err
    (out / "sweeps/unmounted").unlink()
    remove("a")
    (out / "trials" / trial_id / "result.json").write_text('{"format": 2}')
    before = tree(out)
    assert ("Upgrade seqml" in cli("gc", "--yes").err, tree(out)) == (True, before)


def test_a_damaged_result_that_a_sweep_reports_is_left_for_repair(runner, out):
    tune.sweep(named("a"))
    next(out.glob("trials/*/result.json")).write_text("{")
    assert gc() == {}


def test_files_that_are_not_ours_stay_and_links_are_not_followed(cli, out, tmp_path):
    cli.runner.trial = staged
    first, second = tune.sweep(named("a", with_own("one"), seeds=2)).trials["trial_id"]
    [code] = out.glob("methods/*")
    for linked in ("stages", f"trials/{second}", f"trials/{first}/weights.safetensors"):
        (tmp_path / "outside").mkdir(exist_ok=True)
        (out / linked).symlink_to(shutil.move(out / linked, tmp_path / "outside"))
    own = [
        "notes",
        "trials/mine/result.json",
        f"trials/{first}/notes",
        "files/x",
        f"methods/{code.name}/notes",
    ]
    for path in (*own, "sweeps/a/notes", "sweeps/a/figures/mine.svg"):
        (out / path).parent.mkdir(exist_ok=True)
        (out / path).write_text("mine")
    outside = tree(tmp_path / "outside")
    remove("a")
    assert f"Links are not followed: trials/{second}, stages" in cli("gc", "--yes").out
    assert tree(tmp_path / "outside") == outside
    assert [content for content in tree(out).values() if content and content != b"weights"] == [b"mine"] * 7


def test_leftovers_go_once_nobody_can_be_writing_them(runner, out):
    [trial_id] = tune.sweep(named("a")).trials["trial_id"]
    before = tree(out)
    paths = [
        f"trials/{trial_id}/.incoming/checkpoint",
        f"stages/ab/.2-5e{PARTIAL}",
        f"sweeps/a/.x.csv{PARTIAL}",
    ]
    for path in paths:
        (out / path).parent.mkdir(parents=True, exist_ok=True)
        (out / path).write_text("half")
    assert gc() == {"leftovers": 2}
    os.utime(out / paths[-1], (0, 0))
    assert (gc(), tree(out)) == ({"leftovers": 1}, before | {"stages": False})


def test_a_running_sweep_is_not_removed(cli, out):
    refusals = []
    cli.runner.trial = lambda job: refusals.append(cli("remove", "a")) or scripted(job)
    tune.sweep(named("a"))
    Submission({}, 1).write(Store().sweep("a"))
    with files.try_lock(out / "service"):
        refusals.append(cli("remove", "a"))
    assert [(each.code, "is running" in each.err) for each in refusals] == [(2, True)] * 2
    assert cli("remove", "a").code == 0  # no server is there to stop it


def test_it_refuses_beside_an_older_seqml(runner, out):
    tune.sweep(named("a"))
    Store().sweep("a").write("holder.json", files.encode({"pid": 1, "host": "h", "since": "noon"}))
    with files.try_lock(out / "sweeps/a"), pytest.raises(InputError, match="An older seqml is running"):
        gc()
    assert gc() == {}


def test_a_sweep_waits_for_gc_and_then_computes_what_has_gone(runner, out, capsys):
    tune.sweep(named("a"))
    remove("a")
    sweep = threading.Thread(target=tune.sweep, args=[named("b")])
    with store_lock(Store(), exclusive=True):
        sweep.start()
        while "Waiting for seqml gc" not in capsys.readouterr().err:
            sweep.join(0.01)
            assert sweep.is_alive()
        shutil.rmtree(out / "trials")
    sweep.join()
    assert (statuses("b"), len(runner.jobs)) == (["done"], 2)


@pytest.mark.parametrize("searches", [False, True])
def test_it_may_run_at_any_moment_of_a_sweep(runner, out, monkeypatch, searches):
    """The sweep comes upon a result that then no sweep reports, and its manifest lags as far as it can."""
    trial, rates = with_own("one"), {"lr": [0.1, 0.2]}
    search = {"sampler": "grid", "space": rates, "final_seeds": [7, 8]}
    sweep = named("a", trial, **({"search": search} if searches else {"grid": rates, "seeds": [7, 8]}))
    tune.sweep(named("gone", trial | {"lr": 0.1}, seeds=[7]))
    monkeypatch.setattr("tune.execution.controller.FREE_SECONDS", -1e9)
    runs, inside = [], threading.Lock()

    def then_gc(real):
        def call(*arguments, **options):
            found = real(*arguments, **options)
            if threading.current_thread() is threading.main_thread() and inside.acquire(blocking=False):
                if getattr(found, "result", None):
                    shutil.rmtree(out / "sweeps/gone")
                with suppress(Busy):
                    runs.append(gc())
                inside.release()
            return found

        return call

    for owner, name in ((pending, "look_up"), (files, "write"), (files, "try_lock"), (TrialFolder, "save")):
        monkeypatch.setattr(owner, name, then_gc(getattr(owner, name)))
    runner.jobs = []
    tune.sweep(sweep)
    assert (statuses("a"), len(runner.jobs)) == (["done"] * 4, 3)
    assert len(runs) > 10 and not any(runs)


@pytest.mark.slow
def test_a_kill_at_any_moment_loses_nothing_and_the_next_run_ends_the_work(runner, out):
    runner.trial = staged
    tune.sweep(named("a"))
    tune.sweep(named("b", variants={"shared": {}, "own": with_own("two")}))
    shutil.rmtree(out / "sweeps/b/tensorboard", ignore_errors=True)
    with kills(out) as copies:
        remove("b")
        gc()
    assert len(copies) > 20
    for copy in copies[1:]:
        assert (Store(copy).names(), statuses("a", copy)) == (["a"], ["done"])
        for path in copy.glob("trials/*/result.json"):
            assert {"scores.json", "weights.safetensors"} <= tree(path.parent).keys()
        gc(copy)
        assert tree(copy) == tree(out)
    assert statuses("b", copies[0]) == ["done"] * 2


@pytest.mark.slow
@pytest.mark.parametrize("keep", ["stages", "final"])
def test_real_stages_outlast_gc_until_their_sweep_is_done_with_them(runner, out, monkeypatch, keep):
    """It is interrupted after its first trial, whose beginning the second shares."""
    longer = {"domains": [*DOMAINS["domains"], "synthetic-glyphs"]}
    variants = {"two": DOMAINS, "three": DOMAINS | longer, "tasks": TASKS}
    sweep, save, stage = named("a", {}, variants=variants, keep=keep), TrialFolder.save, StageFiles.save

    def save_and_stop(*arguments, **options):
        save(*arguments, **options)
        raise KeyboardInterrupt

    monkeypatch.setattr("tune.execution.trial_queue.run_on_ray", run_here)
    monkeypatch.setattr(StageFiles, "save", lambda *arguments: (stage(*arguments), runs.append(gc())))
    runs = []
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TrialFolder, "save", save_and_stop)
        tune.sweep(sweep)
    runs.append(gc())
    trials = tune.sweep(sweep).trials["trial_id"]
    assert stored(out, trials[1])["provenance"]["reused"]
    assert len(runs) > 2 and not any([*runs, gc()])
    assert len(list(out.glob("stages/*"))) == (3 * 2 + 1 if keep == "stages" else 0)
