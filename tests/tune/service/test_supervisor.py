"""What becomes of a submission, for each way in which its job can end."""

import shutil

import pytest

import tune
from tests.tune.sweeps import sweep_of
from tune.service.settings import ServiceSettings
from tune.service.submission_file import ENDING, Submission
from tune.service.submissions import Submissions
from tune.service.supervisor import Supervisor
from tune.storage import files


class Jobs(dict):
    """Stands in for the channel to the Jobs API: each job's status."""

    def ask(self, question, job=None, command=None, variables=None):
        if question == "address":
            return None, "127.0.0.1:4711"
        self.command = command
        if question != "look":
            self[job] = {"submit": "RUNNING", "stop": "STOPPED"}[question]
        return None, (
            self[job],
            "Job entrypoint command failed with exit code -9, last",
        ) if job in self else None


@pytest.fixture
def supervisor(out):
    settings = ServiceSettings.of(out)
    Submission({"name": "s"}, trials=1).write(settings.store.sweep("s"))
    supervisor = Supervisor(Submissions(settings))
    supervisor._channel = Jobs()
    supervisor._round()
    return supervisor


def end(supervisor, status, **ending):
    """End the latest job so, or with None lose its Ray. Gives the sweep's status after the next round."""
    jobs, submissions = supervisor._channel, supervisor._submissions
    job = submissions._submissions["s"].job
    jobs.update({job: status}) if status else jobs.clear()
    if ending:
        submissions.store.sweep("s").write(ENDING, files.encode({"job": job, **ending}))
    supervisor._round()
    return submissions.status("s")


def test_a_job_is_told_which_ray_to_join(supervisor):
    assert supervisor._channel.command.endswith(" 127.0.0.1:4711")


def test_a_refusal_is_final(supervisor):
    status = end(supervisor, "FAILED", error="no room")
    assert (status.state, status.error, len(supervisor._channel)) == ("failed", "no room", 1)


def test_losing_ray_is_never_final(supervisor):
    for _ in range(5):
        assert end(supervisor, None, error="Cannot reach a Ray cluster").state == "starting"
        assert list(supervisor._channel.values()) == ["RUNNING"]


def test_a_controller_may_die_twice(supervisor):
    statuses = [end(supervisor, "FAILED") for _ in range(3)]
    assert [status.state for status in statuses] == ["starting", "starting", "failed"]
    assert statuses[-1].error.endswith("exit code -9")


def test_a_stop_holds_even_if_ray_is_lost_before_it_is_told(supervisor):
    supervisor._submissions.stop("s")
    assert end(supervisor, None).state == "stopped"
    assert not supervisor._channel


def test_a_stop_through_ray_holds_too(supervisor):
    assert end(supervisor, "STOPPED").state == "stopped"


def test_a_stop_after_the_last_trial_lets_the_job_write_its_report(supervisor, runner):
    tune.sweep(sweep_of())
    supervisor._submissions.stop("s")
    end(supervisor, "RUNNING")
    assert list(supervisor._channel.values()) == ["RUNNING"]
    assert end(supervisor, "SUCCEEDED", error=None).state == "finished"


def test_a_report_that_a_stop_has_cut_short_gets_another_job(supervisor, runner):
    tune.sweep(sweep_of())
    supervisor._submissions.stop("s")
    end(supervisor, "STOPPED")
    supervisor._round()
    assert list(supervisor._channel.values()) == ["STOPPED", "RUNNING"]
    assert end(supervisor, "SUCCEEDED", error=None).state == "finished"


def test_a_removed_sweeps_job_is_stopped_and_nothing_brings_it_back(supervisor, out):
    shutil.rmtree(out / "sweeps/s")
    for _ in range(3):
        supervisor._round()
        assert supervisor._submissions.statuses() == []
    assert (list(supervisor._channel.values()), supervisor._submissions.active()) == (["STOPPED"], [])
    assert not (out / "sweeps/s").exists()
