"""Cancelling a cell of a sweep that runs from the command line."""

import pytest

import tune
from tests.tune.search.landscapes import LR, hill, search_of
from tests.tune.sweeps import scripted, sweep_of
from tune.monitoring.heartbeat import Heartbeat
from tune.monitoring.status_reader import StatusReader
from tune.storage.cancelled import cancel_cell, resume_cells
from tune.storage.store import Store

GRID = {"grid": {"method": ["sequential", "er"]}}


@pytest.fixture
def folder(out):
    return Store(out).sweep("s")


def ordering(runner, orders, trial=scripted):
    """Give each order while the trial of its number runs."""

    def run(job):
        orders.get(len(runner.jobs), lambda: None)()
        return trial(job)

    runner.trial = run


def methods(runner):
    return [job.config.flat()["method"] for job in runner.jobs]


def test_the_other_cells_go_on_and_resuming_takes_it_up(cli, folder):
    ordering(cli.runner, {1: lambda: cancel_cell(folder, 1)})
    done = cli("sweep", sweep_of(**GRID, seeds=2))
    assert (done.code, methods(cli.runner)) == (1, ["sequential"] * 2)
    assert "Cell 1 is cancelled" in done.err and "[2/2] done" in done.err
    assert cli("status", "s").out.splitlines() == [
        "s: finished",
        "4 trials: 2 done, 2 cancelled",
        "Cancelled: cell 1. `seqml resume` undoes that",
    ]
    assert tune.load("s").summary["notes"][1] == "incomplete: 2 cancelled"
    assert tune.load(["s"]).trials["status"].tolist() == ["done", "done", "cancelled", "cancelled"]
    assert "pending" not in (folder.path / "trials.csv").read_text() + cli("table", "s").out
    assert (cli("resume", "s").code, methods(cli.runner)[2:]) == (0, ["er"] * 2)
    assert cli("status", "s").out.splitlines() == ["s: finished", "4 trials: 4 done"]


def test_an_earlier_version_keeps_its_cancelled_trials(runner, folder):
    ordering(runner, {1: lambda: cancel_cell(folder, 1)})
    tune.sweep(sweep_of(**GRID))
    assert set(tune.sweep(sweep_of(**GRID, seeds=2)).trials["status"]) == {"done"}
    assert tune.load("s@1").trials["status"].tolist() == ["done", "cancelled"]


def test_a_cell_that_is_taken_up_while_ray_ends_still_runs(runner, folder, monkeypatch):
    def run(*arguments):
        runner(*arguments)
        resume_cells(folder)

    ordering(runner, {1: lambda: cancel_cell(folder, 1)})
    monkeypatch.setattr("tune.execution.trial_queue.run_on_ray", run)
    assert tune.sweep(sweep_of(**GRID)).trials["status"].tolist() == ["done", "done"]


def test_a_running_trial_is_withdrawn_and_its_lock_released(out, folder, no_report, monkeypatch):
    def run(queue, resources, launch):
        kept, dropped = queue.take(), queue.take()
        cancel_cell(folder, 1)
        assert (queue.wants(kept), queue.wants(dropped)) == (True, False)
        queue.withdraw(dropped)
        assert queue.remaining() == 0
        Store(out).trial(dropped.trial_id).lock().release()
        resume_cells(folder)
        assert queue.take() is dropped
        for job in (kept, dropped):
            queue.finished(job, scripted(job))

    monkeypatch.setattr("tune.execution.trial_queue.run_on_ray", run)
    assert tune.sweep(sweep_of(**GRID)).trials["status"].tolist() == ["done", "done"]


def test_a_trial_that_another_cell_needs_goes_on(runner, folder):
    ordering(runner, {1: lambda: cancel_cell(folder, 0)})
    search = {"space": {"lr": [0.01, 0.02]}, "sampler": "grid"}
    variants = {"fixed": {"lr": 0.01}, "searched": {"search": search}}
    tables = tune.sweep(sweep_of(variants=variants, seeds=2))
    assert (len(runner.jobs), tables.summary["complete"].tolist()) == (4, [True, True])


def test_a_search_proposes_no_more_until_it_is_taken_up(cli, out, folder):
    ordering(cli.runner, {1: lambda: cancel_cell(folder, 0)}, hill)
    sweep = search_of({"lr": LR}, seeds=1, trials=3, batch=1, sampler="tpe", sections=GRID)
    cli("sweep", sweep)
    status = StatusReader(Store(out), "s").status()
    assert methods(cli.runner) == ["sequential", "er", "er", "er"]
    assert "pending" not in {*tune.load("s").points["status"], *tune.load("s").trials["status"]}
    assert (status.state, status.cancelled, status.later, status.resumable) == ("finished", [0], 0, True)
    assert cli("resume", "s").code == 0
    assert tune.load("s").points.equals(tune.sweep(sweep, out.with_name("unbroken")).points)


def test_the_command_cancels_a_cell_in_a_store(cli, out, folder):
    cli.runner.trial = lambda job: scripted(
        job, status="failed" if job.config.flat()["method"] == "er" else "done"
    )
    cli("sweep", sweep_of(**GRID))
    refusals = {"is not running": cli("stop", "s", "--cell=1", "--out", out)}
    with Heartbeat(folder):
        refusals["from 0 to 1"] = cli("stop", "s", "--cell=2")
        refusals["give the --cell"] = cli("stop", "s", "--out", out)
        assert cli("stop", "s", "--cell=0").out == "s: cell 0 has nothing left to run\n"
        assert cli("stop", "s", "--cell=1").out == "s: cell 1 is cancelled\n"
        assert "takes up its cancelled cells" in cli("resume", "s").out
        assert "Cancelled" not in cli("status", "s").out
    for words, done in refusals.items():
        assert (done.code, words in done.err) == (2, True), done.err
