"""A sweep reports the very results that it ran with, whatever else happens to the store."""

import itertools
import json
import os
import re
import shutil
from functools import partialmethod
from pathlib import Path

import pytest

import tune
from seqml.runtime import revisions
from tests.tune.processes import eventually
from tests.tune.sweeps import DOMAINS, rewrite, scripted, stored, sweep_of
from tune.monitoring.status_reader import StatusReader
from tune.render.status import describe
from tune.storage.store import Store

A, B = sweep_of(seeds=2) | {"name": "a"}, sweep_of(seeds=1) | {"name": "b"}


def scoring(acc):
    return lambda job: scripted(job, [[acc], [acc, acc]])


def accuracies(name):
    return tune.load(name).trials["acc"].fillna(0).tolist()


@pytest.fixture
def corrected(cli, monkeypatch):
    """Sweep `a` has run, and then seqml was upgraded."""
    cli.runner.trial = scoring(50.0)
    cli("sweep", A)
    monkeypatch.setitem(revisions.CORRECTIONS, "sampling", ["classes came twice"])
    cli.runner.trial, cli.runner.jobs = scoring(70.0), []


def test_a_rerun_for_one_sweep_leaves_anothers_figures_until_that_one_asks(cli, corrected):
    assert cli("sweep", B, "--stale=rerun").code == 0
    assert (accuracies("a"), accuracies("b")) == ([50, 50], [70])
    tables = tune.load("a")
    result = tables._sweep.cells[0].done[0]
    assert Store().attachment(result, "scores.json")["matrix"][0] == [50]
    done = cli("sweep", A)
    assert (done.code, "2 trials: sampling is corrected in revision 2: classes came twice" in done.err) == (
        2,
        True,
    )
    assert cli("sweep", A, "--stale=reuse").code == 0
    assert accuracies("a") == [50, 50]
    assert cli("sweep", A, "--stale=rerun").code == 0
    assert (accuracies("a"), [job.seed for job in cli.runner.jobs]) == ([70, 70], [0, 1])
    shutil.copytree("runs/sweeps/a/history/1", "runs/sweeps/as-it-was")
    assert accuracies("as-it-was") == [50, 50]


def test_other_code_finds_its_own_results_again(cli, corrected, monkeypatch):
    cli("sweep", A, "--stale=rerun")
    monkeypatch.delitem(revisions.CORRECTIONS, "sampling")
    assert cli("sweep", A, "--name=back").code == 0
    assert (accuracies("back"), len(cli.runner.jobs)) == ([50, 50], 2)


def test_a_save_that_is_cut_short_anywhere_leaves_the_earlier_result_whole(cli, corrected, monkeypatch):
    earlier = tune.load("a")._sweep.cells[0].done[0]
    for last in itertools.count():
        moves = itertools.count()

        def move(path, *arguments, real, moves=moves, last=last, **options):
            if "trials" in path.parts and next(moves) == last:
                raise KeyboardInterrupt
            return real(path, *arguments, **options)

        with monkeypatch.context() as patch:
            for name in ("rename", "replace", "unlink"):
                patch.setattr(Path, name, partialmethod(move, real=getattr(Path, name)))
            code = cli("sweep", B, "--stale=rerun").code
        assert accuracies("a") == [50, 50]
        assert Store().trial(earlier.trial_id).result(earlier.checksum).attachment("weights.safetensors")
        if code == 0:
            break
    assert last > 10


@pytest.mark.parametrize("status", ["failed", "pending"])
def test_a_trial_that_another_sweep_finishes_stays_as_it_was_here(cli, status):
    def trial(job):
        if status == "pending":
            raise KeyboardInterrupt
        return scripted(job, status=status)

    cli.runner.trial = trial
    cli("sweep", A)
    cli.runner.trial = scripted
    cli("sweep", B)
    assert tune.load("a").trials["status"].tolist() == [status] * 2
    assert f"2 {status}" in cli("status", "a").out


def test_a_running_sweeps_results_show_at_once(cli):
    seen = []
    cli.runner.trial = lambda job: seen.append(accuracies("a")) or scripted(job)
    cli("sweep", A)
    assert seen == [[0, 0], [60, 0]]
    assert not Path("runs/sweeps/a/pins.log").exists()


def test_a_comment_in_seqml_changes_nothing_and_an_edit_is_other_code(cli, monkeypatch):
    cli.runner.trial = lambda job: scripted(job, code="before the comment")
    cli("sweep", A)
    assert (cli("sweep", A).code, len(cli.runner.jobs)) == (0, 2)
    monkeypatch.setattr("seqml.runtime.revisions.edits", lambda: "mine")
    done = cli("sweep", A)
    assert (done.code, "2 trials: this checkout of seqml/ is edited" in done.err) == (2, True)


def test_a_users_method_is_stale_with_the_method_that_it_extends(cli, monkeypatch):
    Path("mine.py").write_text("from seqml.methods.er import ER\nclass Mine(ER): ...")
    sweep = sweep_of(DOMAINS | {"method": "mine:Mine"})
    cli("sweep", sweep)
    monkeypatch.setitem(revisions.CORRECTIONS, "method ewc", ["it was wrong"])
    assert cli("sweep", sweep).code == 0
    monkeypatch.setitem(revisions.CORRECTIONS, "method er", ["it was wrong"])
    assert cli("sweep", sweep).code == 2


def test_a_result_with_the_id_but_other_settings_is_not_used(cli, out):
    trial_id = tune.sweep(B).trials["trial_id"][0]
    rewrite(out, trial_id, lambda record: record["config"].update(lr=0.5))
    assert "runs again: its stored result has lr=0.5, and not 0.001" in cli("sweep", B).err
    assert stored(out, trial_id)["config"]["lr"] == 0.001


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("result.json", lambda content: content.replace(b'"acc": 60', b'"acc": 69')),
        ("result.json", lambda content: content.replace(b'"checksum"', b'"checksun"')),
        ("scores.json", lambda content: bytes(len(content))),
        ("scores.json", lambda content: content.replace(b"50.0", b"59.0")),
        ("weights.safetensors", bytes.upper),
    ],
)
def test_damage_that_keeps_a_files_length(cli, out, name, damage):
    folder = out / "trials" / tune.sweep(A).trials["trial_id"][0]
    (folder / name).write_bytes(damage((folder / name).read_bytes()))
    os.utime(folder / "result.json", (0, 0))  # some file systems keep times only to the second
    assert accuracies("a") == [0, 60]
    assert "damaged or missing: 1 result" in cli("table", "a").out
    assert "Damaged or missing: 1 result" in cli("status", "a").out
    os.utime(folder / name, (0, 0))
    assert f"{name} is damaged" in cli("sweep", A).err
    assert (accuracies("a"), len(cli.runner.jobs)) == ([60, 60], 3)


def test_a_store_that_a_tool_has_reformatted_is_not_damaged(cli, out):
    cli("sweep", A)
    for path in out.rglob("*.json"):
        text = path.read_text()
        text = text if path.name == "scores.json" else json.dumps(json.loads(text), indent=2, sort_keys=True)
        path.write_text(text, newline="\r\n")
    assert (cli("sweep", A).code, len(cli.runner.jobs)) == (0, 2)


@pytest.mark.parametrize(
    ("old", "new"),
    [('"cells"', '"cellz"'), ('"seed": 1', '"seed": 7'), ('"results"', '"rezults"'), ('"checksum"', '"x"')],
)
def test_a_damaged_manifest_gets_a_message_and_spoils_no_other_sweep(cli, out, old, new):
    cli("sweep", A)
    cli("sweep", B)
    path = out / "sweeps/a/manifest.json"
    path.write_text(path.read_text().replace(old, new))
    for command in ("table", "report", "status"):
        done = cli(command, "a")
        assert (done.code, "manifest.json is damaged" in done.err) == (2, True)
    damaged, whole = cli("status").out.splitlines()
    assert ("is damaged" in damaged, whole.split()[:2]) == (True, ["b", "finished"])
    assert (cli("sweep", A).code, len(cli.runner.jobs), accuracies("a")) == (0, 2, [60, 60])


def test_the_report_of_a_copied_folder_goes_into_the_copy(cli, out):
    cli("sweep", B)
    shutil.copytree(out / "sweeps/b", out / "sweeps/copy")
    assert cli("report", "copy").out == f"{out}/sweeps/copy/report.html\n"
    assert not (out / "sweeps/b/report.html").exists()


def test_the_status_of_a_stalled_sweep_promises_no_end(cli, monkeypatch):
    def hang(queue, resources, launch):
        job = queue.take()
        queue.progressed(job, 0.0)
        queue.progressed(job, 0.5, 75.0)
        eventually(
            lambda: (status := StatusReader(Store(), "a").status()).running and status.running[0].stalled
        )
        lines.extend(describe(StatusReader(Store(), "a").status()))
        queue.finished(job, scripted(job))
        cli.runner(queue, resources, launch)

    lines = []
    monkeypatch.setattr("tune.execution.trial_queue.run_on_ray", hang)
    tune.sweep(A)
    assert len(lines) == 3
    assert re.search("stalled   seed=0: 50% after .*, no progress for 1m 15s", lines[2])
