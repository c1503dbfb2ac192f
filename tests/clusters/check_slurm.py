"""`make slurm`: the shipped batch script under a real SLURM."""

import re
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from tests.clusters.network import ROUTE_LOOKUPS
from tests.clusters.slurm_cluster import HOSTS, Slurm
from tests.tune.lab import STEERED, Lab, once_each
from tests.tune.sweeps import stored

STEPS, SEEDS = 150, 3
PLACES = [(domain, step) for domain in range(2) for step in range(STEPS)]
SLURMD_PORT = 6818


@pytest.fixture(scope="module")
def slurm(folder):
    return Slurm(folder)


def new_lab(folder):
    folder.mkdir()
    lab = Lab(folder)
    del lab.environment["RAY_OVERRIDE_RESOURCES"]
    lab.environment.pop("TMPDIR", None)
    lab.environment |= {"SEQML_CACHE": str(folder / "cache"), "XDG_CONFIG_HOME": str(folder / "config")}
    lab.write(seeds=1)
    return lab


def slow_lab(folder):
    """Its trials take five seconds a step, until the file `slow` goes."""
    lab = new_lab(folder)
    lab.write(trial=STEERED | {"steps": STEPS}, seeds=SEEDS)
    (lab.steering / "slow").write_text("5")
    return lab


def hosts_of(steps):
    return {step["host"] for step in steps}


def ray_left(slurm):
    """Files, ports and processes on the nodes, other than those that they began with."""
    own = ("bash -ec mount", "sleep 3600", "strace", "slurmd -D", "ps -eww")
    return [
        left
        for host in slurm.hosts
        for left in (
            *host.litter(),
            *(host.ports() - {SLURMD_PORT}),
            *(command for command in host.commands() if not command.startswith(own)),
        )
    ]


@pytest.fixture(scope="module")
def story(slurm, folder):
    """Two jobs share both nodes. One is cancelled, and the other meets its time limit and then finishes."""
    lab, other = slow_lab(folder / "requeued"), slow_lab(folder / "cancelled")
    job = slurm.submit(lab, "--nodes=2", "--cpus-per-task=1", "--mem=4000", "slurm.sh", "s.yaml")
    size = ["--nodes=2", "--cpus-per-task=3", "--mem=6000", "--gpus=3"]
    rival = slurm.submit(other, *size, "slurm.sh", "s.yaml", "resources.gpus=0", "resources.cpus=3")
    story = SimpleNamespace(lab=lab, job=job, rival=rival)
    job.until(lambda: hosts_of(lab.log()) == set(HOSTS))
    rival.until(lambda: hosts_of(other.log()) == set(HOSTS))
    story.commands = {host.name: host.commands() for host in slurm.hosts}
    story.ports = set().union(*(host.ports() for host in slurm.hosts))
    story.modes = [path.stat().st_mode & 0o777 for host in slurm.hosts for path in host.litter()]
    story.step = slurm.run("scontrol", "show", "step", f"{rival.number}.0")
    raylets = [process for process in psutil.process_iter() if process.name() == "raylet"]
    story.tokens = {raylet.environ()["RAY_AUTH_TOKEN"] for raylet in raylets}

    slurm.run("scancel", rival.number)
    rival.until(rival.over)
    taken = len(lab.log())
    job.until(lambda: hosts_of(lab.log()[taken:]) == set(HOSTS))

    job.near_its_limit()
    job.until(lambda: job["JobState"] == "PENDING")
    story.between, story.before = ray_left(slurm), lab.log()
    (lab.steering / "slow").unlink()
    job.start_again()
    job.until(job.over)
    story.after = ray_left(slurm)
    return story


def test_the_sweep_finishes_across_a_requeue_and_takes_each_step_once(story):
    job = story.job
    assert (job["JobState"], job["Restarts"]) == ("COMPLETED", "1"), job.said()
    assert story.lab.steps() == once_each(range(SEEDS), PLACES)
    assert "lost its worker" not in job.said() and "Traceback" not in job.said()


def test_both_nodes_had_a_trial_in_mid_domain_which_went_on_from_its_last_step(story):
    assert hosts_of(story.before) == set(HOSTS)
    taken = [sum(step["seed"] == seed for step in story.before) for seed in range(SEEDS)]
    print("Steps before the requeue:", taken)
    assert 0 < min(taken[:2]) <= max(taken) < STEPS and taken[2] == 0
    breaks = [stored(story.lab.store.root, id_)["provenance"].get("resumed") for id_ in story.lab.ids()]
    assert [found and found[0]["at"] for found in breaks] == [
        pytest.approx(steps / (STEPS + 1) / 2) if steps else None for steps in taken
    ]


def test_it_has_the_bits_of_an_unbroken_run(story):
    story.lab.assert_equal_to_an_unbroken_run()


def test_a_cancelled_job_is_not_requeued(story):
    assert (story.rival["JobState"], story.rival["Restarts"]) == ("CANCELLED", "0")


def test_a_cancel_a_requeue_and_the_end_leave_nothing_on_the_nodes(story):
    assert story.between == story.after == []


def test_each_ray_has_its_job_s_share_and_slurm_s_name_for_the_node(story):
    assert " CPUs=6 " in story.step
    shares = []
    for node, commands in zip(("node1", "node2"), story.commands.values(), strict=True):
        for raylet in (command for command in commands if "raylet/raylet " in command):
            assert f"--node-name={node}" in raylet.split()
            listed = re.search(r"--static_resource_list=(\S+)", raylet)[1].split(",")
            has = dict(zip(listed[::2], map(float, listed[1::2]), strict=True))
            shares.append((has["CPU"], has.get("GPU", 0), has["object_store_memory"] / 2**20))
    assert sorted(shares) == [(1, 0, 1200), (1, 0, 1200), (3, 1, 1800), (3, 2, 1800)]


def test_jobs_on_the_same_nodes_share_no_port_folder_or_token(story):
    lowest = int(Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split()[0])
    assert {port for port in story.ports if port < lowest} == {SLURMD_PORT}
    assert len(story.modes) >= 4 and set(story.modes) == {0o700}
    assert [len(token) for token in story.tokens] == [64, 64]
    public = str(story.commands) + story.job.said() + story.rival.said()
    assert not [token for token in story.tokens if token in public]


def test_trials_have_the_user_s_home(story):
    assert {step["home"] for step in story.lab.log()} == {str(Path.home())}


def test_on_one_node_a_stuck_trial_repeats_the_steps_since_its_checkpoint_until_no_requeue_is_left(
    slurm, folder
):
    lab = new_lab(folder / "bounded")
    lab.hold(0)
    size = ["--array=3", "--cpus-per-task=1", "--mem=4000"]
    job = slurm.submit(lab, *size, "slurm.sh", "s.yaml", SEQML_REQUEUES="1", SEQML_PAUSE_SECONDS="3")
    job.until(lambda: lab.log("held") and lab.checkpoints())
    job.near_its_limit()
    job.start_again()
    job.until(lambda: len(lab.log("held")) == 2)
    job.near_its_limit()
    job.until(job.over)
    assert (job["JobState"], job["ExitCode"], job["Restarts"]) == ("FAILED", "143:0", "1"), job.said()
    assert "no requeue is left" in job.said()
    again = [(1, 0), (1, 1)]
    assert lab.steps() == once_each([0], [(0, step) for step in range(4)] + again + again)
    assert not ray_left(slurm)


def test_a_sweep_that_fails_is_not_requeued(slurm, folder):
    lab = new_lab(folder / "failed")
    job = slurm.submit(lab, "--nodes=2", "--cpus-per-task=1", "--mem=4000", "slurm.sh", "s.yaml", "stepz=1")
    job.until(job.over)
    assert (job["JobState"], job["ExitCode"], job["Restarts"]) == ("FAILED", "2:0", "0"), job.said()
    assert "stepz" in job.said()
    assert not ray_left(slurm)


def test_nothing_asked_a_metadata_service(story, slurm):
    assert all(host.outside_contacts() <= ROUTE_LOOKUPS for host in slurm.hosts)
