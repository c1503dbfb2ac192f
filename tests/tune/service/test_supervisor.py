"""What becomes of a submission, for each way in which its job can end."""

import shutil

import pytest

import tune
from tests.tune.sweeps import scripted, sweep_of
from tune.service.settings import ServiceSettings
from tune.service.submission_file import ENDING, Submission
from tune.service.submissions import Submissions
from tune.service.supervisor import Supervisor
from tune.storage import files


class Jobs(dict):
    """Stands in for the jobs' processes: each one's exit code, which is None while it runs."""

    exit_code = dict.get

    def start(self, job, settings, name, log):
        self[job] = None

    def is_running(self, job):
        return job in self and self[job] is None

    def stop(self, job):
        self[job] = 143


@pytest.fixture
def supervisor(out):
    settings = ServiceSettings.of(out)
    Submission({"name": "s"}, trials=1).write(settings.store.sweep("s"))
    supervisor = Supervisor(Submissions(settings))
    supervisor.jobs = Jobs()
    supervisor.reconcile()
    return supervisor


def end(supervisor, code, **ending):
    """End the latest job so, or with None lose its Ray. Gives the sweep's status after the next round."""
    jobs, submissions = supervisor.jobs, supervisor._submissions
    job = submissions._submissions["s"].job
    jobs.clear() if code is None else jobs.update({job: code})
    if ending:
        submissions.store.sweep("s").write(ENDING, files.encode({"job": job, **ending}))
    supervisor.reconcile()
    return submissions.status("s")


def test_a_refusal_is_final(supervisor):
    status = end(supervisor, 2, error="no room")
    assert (status.state, status.error, len(supervisor.jobs)) == ("failed", "no room", 1)


def test_losing_ray_is_never_final(supervisor):
    for _ in range(5):
        assert end(supervisor, None, error="Cannot reach a Ray cluster").state == "starting"
        assert list(supervisor.jobs.values()) == [None]


def test_a_controller_may_die_twice(supervisor):
    statuses = [end(supervisor, -9) for _ in range(3)]
    assert [status.state for status in statuses] == ["starting", "starting", "failed"]
    assert statuses[-1].error.endswith("exit code -9")


def test_a_stop_holds_even_if_ray_is_lost_before_it_is_told(supervisor):
    supervisor._submissions.stop("s")
    assert end(supervisor, None).state == "stopped"
    assert not supervisor.jobs


def test_a_stop_after_the_last_trial_lets_the_job_write_its_report(supervisor, runner):
    tune.sweep(sweep_of())
    supervisor._submissions.stop("s")
    supervisor.reconcile()
    assert list(supervisor.jobs.values()) == [None]
    assert end(supervisor, 0, error=None).state == "finished"


def test_a_report_that_a_stop_has_cut_short_gets_another_job(supervisor, runner):
    tune.sweep(sweep_of())
    supervisor._submissions.stop("s")
    end(supervisor, 143)
    supervisor.reconcile()
    assert list(supervisor.jobs.values()) == [143, None]
    assert end(supervisor, 0, error=None).state == "finished"


def test_cells_that_are_resumed_too_late_for_the_job_get_another(supervisor, runner):
    runner.trial = lambda job: supervisor._submissions.cancel("s", 1) and scripted(job)
    tune.sweep(sweep_of(grid={"method": ["sequential", "er"]}))
    assert supervisor._submissions.resume_in_place("s")
    end(supervisor, 0, error=None)
    supervisor.reconcile()
    assert list(supervisor.jobs.values()) == [0, None]
    assert end(supervisor, 0, error=None).state == "stopped"  # that one was in time, and is the last


def test_a_removed_sweeps_job_is_stopped_and_nothing_brings_it_back(supervisor, out):
    shutil.rmtree(out / "sweeps/s")
    for _ in range(3):
        supervisor.reconcile()
        assert supervisor._submissions.statuses() == []
    assert (list(supervisor.jobs.values()), supervisor._submissions.active()) == ([143], [])
    assert not (out / "sweeps/s").exists()
