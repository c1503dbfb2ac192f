"""Resuming, cancelling, changing and removing a sweep on a server."""

import shutil

import pytest

import tune
from seqml import InputError
from tests.tune.sweeps import scripted, sweep_of
from tune.monitoring.heartbeat import Heartbeat
from tune.service import job
from tune.service.submissions import Submissions

SWEEP = sweep_of(grid={"method": ["sequential", "er"]}, seeds=2)


def settle(front, stage):
    """As the supervisor does when a job has gone."""
    ((name, submission),) = front.submissions.active()
    front.submissions.amend(name, submission, stage=stage)


def run_job(front, monkeypatch):
    monkeypatch.setenv("SEQML_CACHE", front.submissions.settings.cache)
    ending = job._run(front.submissions.settings, "s", "auto")
    settle(front, "ended")
    return ending


def test_the_log_the_pages_and_the_api_call_a_cancelled_trial_so(front, runner, monkeypatch):
    front.client.submit(SWEEP)
    runner.trial = lambda job: front.client.stop("s", cell=1) and scripted(job)
    assert run_job(front, monkeypatch) == "2 done, 2 cancelled"
    trial_id = front.client.trials("s")["trial_id"][3]
    paths = [
        f"/sweeps/s/{part}" for part in ("parts/tables", "parts/cells", "parts/trials", f"trials/{trial_id}")
    ]
    for path in (*paths, "/api/sweeps/s/table", "/api/sweeps/s/trials?format=csv"):
        text = front.http.get(path).text.split("</style>")[-1]
        assert ("cancelled" in text, "pending" in text) == (True, False), path


def test_a_cancelled_cell_stays_so_in_a_new_job_until_the_sweep_is_resumed(front, cli, runner, monkeypatch):
    runner.trial = lambda job: scripted(job, status="failed" if job.seed else "done")
    tune.sweep(SWEEP)
    runner.trial = scripted
    assert (front.client.status("s").resumable, front.client.status("s").stoppable) == (True, False)
    with pytest.raises(InputError, match="is not running"):
        front.client.stop("s", cell=0)
    assert cli("resume", "s", "--server", front.url).out == f"s: resumed, 4 trials. {front.url}/sweeps/s\n"
    for cell in (2, -1, "x"):
        assert front.http.post(f"/api/sweeps/s/cells/{cell}/cancel").status_code == 422
    assert front.client.stop("s", cell=0).cancelled == [0]
    receipt = front.client.resume("s")
    assert (receipt.started, receipt.stoppable, receipt.cancelled) == (False, True, [])
    assert cli("stop", "s", "--cell=1", "--server", front.url).out == "s: cell 1 is cancelled\n"
    assert Submissions(front.submissions.settings).status("s").cancelled == [1]
    run_job(front, monkeypatch)
    assert (len(runner.jobs), front.client.status("s").cancelled) == (5, [1])
    assert front.client.resume("s").started
    run_job(front, monkeypatch)
    receipt = front.client.resume("s")
    assert (receipt.started, receipt.state, receipt.resumable, receipt.counts.done) == (
        False,
        "finished",
        False,
        4,
    )


def test_a_sweep_that_runs_outside_offers_nothing(front, runner):
    tune.sweep(SWEEP)
    with Heartbeat(front.submissions.store.sweep("s")):
        status = front.client.status("s")
        assert (status.state, status.stoppable, status.resumable) == ("running", False, False)
        for order in ("resume", "cells/0/cancel"):
            assert front.http.post(f"/api/sweeps/s/{order}").status_code == 409


def test_a_changed_sweep_never_shows_the_old_ones_counts(front, cli, out, runner):
    tune.sweep(SWEEP)
    receipt = front.client.submit(SWEEP | {"seeds": [5, 6, 7]})
    assert (receipt.state, str(receipt.counts), receipt.fraction) == ("starting", "6 pending", 0)
    assert front.http.post("/api/sweeps/s/cells/0/cancel").status_code == 409
    assert not front.http.post("/api/sweeps/s/stop").json()["stoppable"]
    settle(front, "stopped")
    status = Submissions(front.submissions.settings).status("s")
    assert (status.state, str(status.counts), status.fraction) == ("stopped", "6 pending", 0)
    assert front.http.get("/api/sweeps/s/table").status_code == 409
    assert cli("resume", "s", "--out", out).code == 0
    status = front.client.status("s")
    assert (status.state, str(status.counts)) == ("finished", "6 done")


def test_a_removed_sweep_disappears(front, out):
    front.client.submit(SWEEP)
    settle(front, "stopped")
    shutil.rmtree(out / "sweeps/s")
    assert front.client.statuses() == []
    assert front.http.post("/api/sweeps/s/resume").status_code == 404


def test_a_browser_gets_a_page_where_a_program_gets_json(front):
    front.client.submit(SWEEP)
    codes = {"/api/sweeps/s/report": 409, "/api/sweeps/t": 404, "/api/no": 404, "/no": 404, "/logout": 405}
    for path, code in codes.items():
        page, plain = front.http.get(path, headers={"Accept": "text/html,*/*"}), front.http.get(path)
        assert (page.status_code, page.headers["content-type"][:9]) == (code, "text/html")
        assert (plain.status_code, list(plain.json())) == (code, ["detail"])


def test_a_sweep_without_its_trials_has_them_missing(front, runner, out):
    trial_id = tune.sweep(SWEEP).trials["trial_id"][0]
    shutil.rmtree(out / "trials")
    status = front.client.status("s")
    assert (str(status.counts), status.resumable) == ("4 missing", True)
    for part in ("/cells", f"/trials/{trial_id}"):
        text = front.http.get(f"/sweeps/s{part}").text
        assert "from the original store" in text and "pending" not in text
