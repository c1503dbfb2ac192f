"""One real Ray with two workers goes through a script, and each test looks at one part of what happened."""

import ipaddress
import os
import re
import signal
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from seqml.plugins.assets import Lookup
from seqml.protocols.resolving import resolve
from tests.tune.execution.ray import probes
from tests.tune.execution.ray.probes import DOMAINS, TASKS, ScriptedQueue, job, probe
from tests.tune.processes import alive, eventually
from tune.execution.ray import relay, run
from tune.execution.ray.channel import JobMessage
from tune.execution.ray.retries import ATTEMPTS
from tune.records.excerpt import KEPT
from tune.records.jobs import Job, Resources

pytestmark = [pytest.mark.ray, pytest.mark.slow]

WEIGHTS = 4 * 2**20
HEAVY_TRIALS = 100
TIME_LIMIT = 3600
FAULTY = """from seqml.methods.sequential import Sequential

class Faulty(Sequential):
    def step(self):
        return {}["block"]
"""
READER = """import pathlib, seqml

class Reader(seqml.Method):
    class Options(seqml.MethodOptions):
        table: pathlib.Path
        folder: pathlib.Path

    def report(self):
        table, nested = self.options.table, self.options.folder / "deep/more.txt"
        return {"path": str(table), "text": f"{table.read_text()} {nested.read_text()}"}
"""


class StallWatcher(ScriptedQueue):
    """Lets the trial `stalls` go on once it has been seen to stall, and end once it has been seen not to."""

    def __init__(self, folder, *script):
        super().__init__(*script)
        self.folder, self.silences = folder, []
        self.heard_while_running = set()

    def progressed(self, job, fraction, stalled=0.0):
        super().progressed(job, fraction)
        if self.output.get(job.trial_id) and self.points.get(job.trial_id):
            self.heard_while_running.add(job.trial_id)
        if job.trial_id == "stalls":
            self.silences.append(stalled)
            if sum(map(bool, self.silences)) >= 2:
                (self.folder / ("noticed" if stalled else "recovered")).touch()

    def withdraw(self, job):
        if unwanted := job.trial_id == "withdrawn" and job.trial_id in self.checkpoints:
            self.running.remove(job)
        return unwanted


def snapshot():
    driver = probes.driver_of()
    processes, commands, sockets = probes.family(driver), [], []
    for process in processes:
        with suppress(psutil.NoSuchProcess):  # The process of a finished trial may end as we look.
            commands.append(process.cmdline())
            sockets += process.net_connections()
    folder = Path(driver.cwd())
    return SimpleNamespace(
        processes=processes,
        commands=commands,
        folder=folder,
        mode=folder.stat().st_mode & 0o777,
        files=len(list(folder.rglob("*"))),
        logs="".join(path.read_text() for path in folder.glob("r/session_latest/logs/worker-*.err")),
        memory=driver.memory_info().rss,
        sockets=sockets,
    )


def process_state():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)]
    return dict(os.environ), handlers, sys.excepthook, Path.cwd(), os.getpgrp()


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    folder = tmp_path_factory.mktemp("story")
    data = probes.mapped_datasets(folder)
    snapshots, messages = [], []
    real = [job("tasks", TASKS, data, seed=3), job("domains", DOMAINS, data, seed=4)]
    real.append(job("block-lr", DOMAINS | {"method": {"name": "block-lr", "blocks": 2}}, data))

    (folder / "faulty.py").write_text(FAULTY)
    faulty = Job("faulty", resolve(DOMAINS | {"method": "faulty:Faulty"}, Lookup(folder)), 0, data)
    (folder / "faulty.py").write_text("# edited since\n" * 9)

    (folder / "reader.py").write_text(READER)
    (folder / "table.txt").write_text("1 2 3")
    (folder / "tables/deep").mkdir(parents=True)
    (folder / "tables/deep/more.txt").write_text("4")
    reading = DOMAINS | {"method": "reader:Reader", "method.table": "table.txt", "method.folder": "tables"}
    reader = Job("reader", resolve(reading, Lookup(folder)), 0, data)

    def kill_an_idle_worker():
        os.kill(queue.results["before-0"].provenance["worker"], signal.SIGKILL)

    def amend_messages(**changes):
        """The trials that follow get these in place of what the whole run has."""

        def amended(*parts):
            messages.append(JobMessage(*parts))
            return replace(messages[-1], **changes)

        return lambda: patch.setattr(relay, "JobMessage", amended)

    queue = StallWatcher(
        folder,
        *(probe(f"before-{n}", probes.sleep, 0.3) for n in range(4)),
        2.0,
        *(probe(f"after-{n}", probes.sleep, 0.3) for n in range(4)),
        probe("slow", probes.sleep, 1.5),
        probe("look", probes.look),
        0,
        *(probe(f"images-{n}", probes.locate_images, datasets=data) for n in range(8)),
        probe("raises", probes.fail, ValueError("first line\nsecond line"), datasets=data),
        probe("exits", probes.fail, SystemExit(3)),
        probe("memory", probes.exhaust_memory),
        probe("unspeakable", probes.fail, probes.Unspeakable()),
        probe("rambles", probes.ramble),
        probe("babbles", probes.babble),
        faulty,
        reader,
        *(probe(f"traces-{n}", probes.leave_traces) for n in range(4)),
        *(probe(f"short-{n}", probes.caution, built_in=True) for n in range(6)),
        *(probe(f"short-data-{n}", probes.caution, datasets=data, built_in=True) for n in range(4)),
        *(probe(f"users-{n}", probes.look) for n in range(2)),
        *(probe(f"trains-{n}", probes.train, each, datasets=data) for n, each in enumerate([TASKS, DOMAINS])),
        amend_messages(stall_seconds=0.5),
        probe("stalls", probes.stall, folder),
        amend_messages(time_limit=2),
        probe("hangs", probes.hang, folder / "hangs"),
        probe("floods", probes.flood),
        lambda: eventually(lambda: not probes.survivors(folder / "hangs")),
        amend_messages(),
        probe("withdrawn", probes.hang, folder / "withdrawn"),
        0,
        probe("crashes", probes.crash, folder / "crashes"),
        *(job(f"warm-{n}", settings, data, seed=n) for n, settings in enumerate([TASKS, DOMAINS] * 2)),
        *real,
        lambda: snapshots.append(snapshot()),
        *(probe(f"heavy-{n}", probes.weigh, WEIGHTS) for n in range(HEAVY_TRIALS)),
        lambda: snapshots.append(snapshot()),
        lambda: eventually(lambda: not probes.survivors(folder / "withdrawn")),
        kill_an_idle_worker,
        0.5,
        probe("garbled", probes.garble_once, folder / "garbled"),
        probe("dies-always", probes.die, folder / "always", 99),
        probe("orphan", probes.kill_the_worker_once, folder / "orphan"),
        probe("dies-once", probes.die, folder / "once", 1),
        lambda: eventually(lambda: not probes.survivors(folder / "orphan")),
        *(probe(f"last-{n}", probes.meet, folder) for n in range(2)),
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_OVERRIDE_RESOURCES", '{"CPU": 2, "GPU": 0}')
        patch.setenv("OMP_DISPLAY_ENV", "VERBOSE")
        for name in ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT"):
            patch.delenv(name, raising=False)
        before = process_state()
        run(queue, Resources(time_limit=TIME_LIMIT))
        unchanged = process_state() == before
    return SimpleNamespace(
        queue=queue,
        results=queue.results,
        data=data,
        real=real,
        snapshots=snapshots,
        limits={message.time_limit for message in messages},
        folder=folder,
        unchanged=unchanged,
    )


def seen(story, prefix):
    return [result.provenance for name, result in story.results.items() if name.startswith(prefix)]


@pytest.mark.parametrize("batch", ["before-", "after-"])
def test_short_trials_overlap_on_two_workers(story, batch):
    trials = seen(story, batch)
    assert len({trial["worker"] for trial in trials}) == 2
    assert any(a["start"] < b["end"] and b["start"] < a["end"] for a, b in combinations(trials, 2))


def test_both_places_are_in_use_again_after_workers_died(story):
    assert [trial["met"] for trial in seen(story, "last-")] == [True, True]


def test_workers_outlast_a_pause_and_trials_that_fail_or_crash(story):
    pids = [{trial["worker"] for trial in seen(story, batch)} for batch in ("before-", "after-", "heavy-")]
    assert pids[0] == pids[1] == pids[2]


def test_a_reused_worker_gives_the_same_bits_as_this_process(story):
    from seqml.runtime.trial import run_trial

    for real in story.real:
        here, there = run_trial(real.config, real.seed, real.datasets), story.results[real.trial_id]
        assert there.status == "done"
        assert there.weights
        for part in ("trial_id", "config", "metrics", "scores", "curves", "weights"):
            assert getattr(there, part) == getattr(here, part)


def test_a_trial_finds_nothing_of_those_before_it(story):
    trials = seen(story, "traces-")
    assert [trial["found"] for trial in trials] == [[False] * 3] * 4
    assert len({trial["pid"] for trial in trials}) == 4
    assert len({draw for trial in trials for draw in trial["draws"]}) == 8


def test_short_built_in_trials_share_processes_with_each_other_only(story):
    short = {trial["pid"] for trial in seen(story, "short-")}
    assert len(short) <= 7
    assert short.isdisjoint(trial["pid"] for batch in ("traces-", "users-") for trial in seen(story, batch))


def test_trials_that_share_a_process_have_their_own_data_and_output(story):
    total = int(story.data["a"].splits["val"].images.sum())
    assert [trial["sum"] for trial in seen(story, "short-data-")] == [total] * 4
    outputs = [printed(story, name) for name in story.results if name.startswith("short-")]
    assert [output.count("UserWarning: take care") for output in outputs] == [1] * 10


def test_the_worker_has_loaded_all_that_a_built_in_trial_needs(story):
    assert [trial["loaded"] for trial in seen(story, "trains-")] == [set(), set()]


def test_openmp_spins_only_briefly(story):
    assert re.findall(r"GOMP_SPINCOUNT = '(\d+)'", story.snapshots[0].logs) == ["1000"] * 2


def test_a_stall_is_noted_once_and_reported_while_it_lasts(story):
    [note] = [note for note in story.queue.notes if "no progress" in note]
    assert re.match(r"Trial stalls has made no progress for \d+s\. It is in stall \(probes\.py:\d+\), ", note)
    assert "resources.time_limit" in note
    first, *_, last = silences = story.queue.silences
    stalled = list(filter(None, silences))
    assert (first, last) == (0, 0)
    assert 0.5 <= stalled[0] < stalled[1]
    assert story.results["stalls"].status == "done"


def test_the_time_limit_ends_a_trial_that_hangs_in_native_code_and_says_where(story):
    result = story.results["hangs"]
    assert (result.status, result.error) == ("failed", "it ran past resources.time_limit (2 s)")
    assert re.findall(r", in (\w+)", result.traceback) == ["main", "_run", "once", "hang"]
    assert "in hang\n    ctypes.PyDLL(None).system(" in result.traceback
    assert story.limits == {TIME_LIMIT}
    assert story.queue.checkpoints["hangs"].state == b"state"
    assert not probes.survivors(story.folder / "hangs")


def printed(story, name):
    return "".join(map(str, story.queue.output[name]))


def test_all_that_a_trial_prints_arrives_in_order_however_it_ends(story):
    assert printed(story, "babbles") == "native, caf\\xe9 \x1b[2J\na program\nnaïve"
    assert printed(story, "hangs") == "about to hang\n"
    assert printed(story, "crashes") == "last words" * ATTEMPTS
    assert not any(printed(story, real.trial_id) for real in story.real)


def test_output_and_curves_arrive_while_a_trial_runs(story):
    assert "hangs" in story.queue.heard_while_running
    assert story.queue.points["hangs"] == [{"step": 5, "total_step": 5, "loss": 1.5}]


def test_a_trial_that_prints_without_end_is_neither_blocked_nor_kept_whole(story):
    parts = story.queue.output["floods"]
    assert parts[0].head.startswith("first\nxxx")
    assert max(len(part.head + part.tail) for part in parts) == 2 * KEPT
    assert sum(part.skipped for part in parts) > 20 * KEPT
    assert "time_limit" in story.results["floods"].error


def test_a_failure_begins_with_the_users_line_as_it_ran(story):
    result = story.results["faulty"]
    assert result.error == "faulty.py:5 in step: KeyError: 'block'"
    assert 'line 5, in step\n    return {}["block"]\nKeyError' in result.traceback
    assert "in run_trial" in result.traceback


def test_a_file_that_an_option_names_reaches_the_worker_as_a_copy_that_goes(story):
    curves = story.results["reader"].curves
    assert curves["text"][0] == "1 2 3 4"
    assert Path(curves["path"][0]).name == "table.txt" and not Path(curves["path"][0]).exists()


def test_error_texts_and_warnings_are_short_and_valid_utf_8(story):
    result = story.results["rambles"]
    [warning] = [note for note in story.queue.notes if "without checkpoints" in note]
    for text, most in ((result.error, 1000), (warning, 1000), (result.traceback, 20_000)):
        assert most / 2 < len(text.encode()) <= most + 100
        assert re.search(r"head caf\\udce9\.png x+.*left out.*x+ tail$", text, re.DOTALL)
    assert "in ramble" in result.traceback
    assert story.results["unspeakable"].error == "Unspeakable: <exception str() failed>"


def test_the_trial_queue_hears_of_progress_on_the_calling_thread(story):
    assert story.queue.fractions["slow"][:2] == [0, 0.5]
    assert story.queue.threads == {threading.current_thread()}
    assert not story.queue.script
    assert not story.queue.running


def test_a_trial_gets_its_share_and_the_real_home(story):
    [trial] = seen(story, "look")
    assert (trial["device"], trial["threads"], trial["home"]) == ("cpu", 1, str(Path.home()))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_workers_read_one_shared_copy_of_the_images(story):
    trials = seen(story, "images-")
    [(file, _)] = {trial["place"] for trial in trials}
    assert "plasma" in file
    assert not any(trial["writeable"] for trial in trials)
    assert {trial["sum"] for trial in trials} == {int(story.data["a"].splits["train"].images.sum())}


def test_an_error_fails_its_trial_alone(story):
    result = story.results["raises"]
    assert (result.trial_id, result.status, result.error) == ("raises", "failed", "ValueError: first line")
    assert "in fail" in result.traceback
    assert "second line" in result.traceback
    assert result.config["dataset"] == "a"
    assert (result.provenance["device"], result.provenance["data"]) == ("cpu", {"a": "a" * 64})
    assert story.results["exits"].error == "SystemExit: 3"
    assert "allocate" in story.results["memory"].error
    failed = {name for name, result in story.results.items() if result.status != "done"}
    assert failed == {
        "raises",
        "exits",
        "memory",
        "unspeakable",
        "rambles",
        "faulty",
        "floods",
        "hangs",
        "crashes",
        "dies-always",
    }


def test_a_withdrawn_job_leaves_no_result_and_no_process_and_is_not_lost(story):
    assert "withdrawn" in story.queue.checkpoints.keys() - story.results.keys()
    assert not probes.survivors(story.folder / "withdrawn")
    assert not any("withdrawn" in note for note in story.queue.notes)


def test_a_job_whose_worker_died_runs_again(story):
    assert story.results["dies-once"].status == "done"
    assert (story.folder / "once").read_text() == "xx"


def test_any_other_error_of_ray_costs_one_worker(story):
    assert story.results["garbled"].status == "done"
    assert (story.folder / "garbled").exists()


def test_a_job_that_kills_every_worker_fails(story):
    result = story.results["dies-always"]
    assert f"died {ATTEMPTS} times" in result.error
    assert result.traceback == "The trial's process died of signal 9 (Killed)\n"
    assert len((story.folder / "always").read_text()) == ATTEMPTS


def test_a_job_that_is_killed_as_by_the_kernel_gets_its_last_attempt_alone_and_one_that_crashes_does_not(
    story,
):
    assert [note.partition(":")[0] for note in story.queue.notes if "run alone" in note] == ["dies-always"]


def test_a_crash_in_native_code_counts_as_a_death_and_leaves_a_traceback(story):
    result = story.results["crashes"]
    assert result.error == f"its worker died {ATTEMPTS} times: {relay.UNKNOWN_CAUSE}"
    assert re.search(r"in crash\n +ctypes.string_at\(0\).*signal 11", result.traceback, re.DOTALL)
    assert (story.folder / "crashes").read_text() == "x" * ATTEMPTS


def test_a_trial_and_its_programs_end_with_their_worker_and_the_job_runs_again(story):
    assert not probes.survivors(story.folder / "orphan")
    assert f"orphan: {relay.UNKNOWN_CAUSE}" in story.queue.notes
    assert story.results["orphan"].status == "done"


def test_finished_trials_leave_nothing_in_the_driver(story):
    before, after = story.snapshots
    assert after.memory - before.memory < HEAVY_TRIALS * WEIGHTS / 2
    assert after.files - before.files < HEAVY_TRIALS / 10
    assert story.results["heavy-0"].weights == bytes(WEIGHTS)


def test_idle_services_are_not_started(story):
    scripts = {Path(word).name for process in story.snapshots[0].commands for word in process}
    assert "raylet" in scripts
    assert not scripts & {"monitor.py", "log_monitor.py", "dashboard.py"}


def test_every_socket_is_on_loopback(story):
    sockets = story.snapshots[0].sockets
    assert any(socket.status == psutil.CONN_LISTEN for socket in sockets)
    for address in {end.ip for socket in sockets for end in (socket.laddr, socket.raddr) if end}:
        assert ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback


def test_nothing_is_left_or_changed(story):
    last = story.snapshots[-1]
    assert last.mode == 0o700
    assert not last.folder.exists()
    assert not alive(last.processes)
    assert story.unchanged
