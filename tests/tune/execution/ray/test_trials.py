"""One sweep on two workers runs its trials in batches, and each test looks at one part of what happened."""

import ipaddress
import os
import re
import signal
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from tests.tune.execution.ray.probing import Footprint, ProbeLab, copies, driver_of, living, probe, until
from tests.tune.lab import STEERED
from tests.tune.sweeps import DOMAINS, TASKS
from tune.execution.ray.retries import ATTEMPTS
from tune.monitoring.tensorboard import logged_points

pytestmark = [pytest.mark.ray, pytest.mark.slow]

WEIGHTS = 4 * 2**20
HEAVY_TRIALS = 50
CRASHED = "it crashed or was killed, as by a memory limit"
IMPATIENT = """
from tune.execution.ray import stalls
stalls.STALL_SECONDS = 2
"""

REAL = {"tasks": TASKS, "domains": DOMAINS, "block-lr": DOMAINS | {"method": "block-lr", "method.blocks": 2}}
FAILING = {
    "raises": probe("fail", "ValueError", "first line\nsecond line"),
    "exits": probe("fail", "SystemExit", 3),
    "memory": probe("exhaust_memory"),
    "mumbles": probe("mumble"),
    "rambles": probe("ramble"),
    "crashes": probe("crash"),
}
BATCHES = {
    "first": copies("first", 2, probe("meet", "first", 3)),
    "various": {
        **copies("second", 2, probe("meet", "second", 2)),
        **FAILING,
        "babbles": probe("babble"),
        "unsavable": probe("hold_a_generator"),
        "reader": probe(protocol="probes:Reader", table="table.txt", folder="tables"),
        **copies("traces", 4, probe("leave_traces")),
        **REAL,
    },
    "stuck": {"stalls": probe("wait", "noticed", protocol="probes:Staller"), "hangs": probe("hang", at=6)},
    "images": {f"images-{number}": STEERED | {"lr": 0.01 + number / 100} for number in range(2)},
    "heavy": copies("heavy", HEAVY_TRIALS, probe("weigh", WEIGHTS)),
    "deaths": {
        "dies-always": probe("die", 99),
        "orphan": probe("kill_the_worker_once"),
        "dies-once": probe("die", 1),
    },
    "last": copies("last", 2, probe("meet", "last", 2)),
}


def snapshot(process):
    driver = driver_of(process.pid)
    footprint, sockets = Footprint(driver), []
    for each in footprint.processes:
        with suppress(psutil.NoSuchProcess):  # The process of a finished trial may end as we look.
            sockets += each.net_connections()
    memories = [each.memory_info() for each in (driver, driver.parent())]
    return SimpleNamespace(
        footprint=footprint,
        mode=footprint.folder.stat().st_mode & 0o777,
        files=len(list(footprint.folder.rglob("*"))),
        memory=sum(memory.rss - getattr(memory, "shared", 0) for memory in memories),
        sockets=sockets,
    )


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    """The test holds back each later batch as another sweep would, by its trials' locks."""
    lab = ProbeLab(tmp_path_factory.mktemp("story"))
    (lab.folder / "table.txt").write_text("1 2 3")
    (lab.folder / "tables/deep").mkdir(parents=True)
    (lab.folder / "tables/deep/more.txt").write_text("4")
    lab.write_probes({label: trial for batch in BATCHES.values() for label, trial in batch.items()})
    story = SimpleNamespace(lab=lab)

    def start(batch):
        for label in BATCHES[batch]:
            locks[label].release()

    def run(batch):
        start(batch)
        until(process, lambda: all(lab.has_ended(ids[label]) for label in BATCHES[batch]))

    def status(state):
        lines = lab.run("status", "s").out.splitlines()
        return next((line for line in lines if line.split()[:2] == [ids["stalls"], state]), None)

    with lab.sweep(first=IMPATIENT) as process:
        lab.begun(process, "first", 2)
        story.ids = ids = lab.labelled()
        locks = {label: lab.store.trial(id_).lock() for label, id_ in ids.items() if "first" not in label}
        (lab.folder / "probes.py").write_text("# edited since\n" * 200)
        (lab.steering / "first-test").touch()
        until(process, lambda: all(lab.has_ended(ids[label]) for label in BATCHES["first"]))
        run("various")

        start("stuck")
        story.stalled = until(process, lambda: status("stalled"))
        (lab.steering / "noticed").touch()
        story.recovered = until(process, lambda: status("running"))
        (lab.steering / "recovered").touch()
        story.live_output = until(process, lambda: lab.run("logs", ids["hangs"], "--out=runs").out)
        story.live_points = until(process, lambda: logged_points(lab.store.sweep("s"), ids["hangs"]))
        assert lab.run("stop", "s", f"--cell={list(ids).index('hangs')}", "--out=runs").code == 0
        until(process, lambda: not lab.survivors("hangs") and lab.has_ended(ids["stalls"]))

        lab.hold(0)
        start("images")
        story.held = until(process, lambda: len(held := lab.log("held")) == 2 and held)
        story.before = snapshot(process)
        lab.hold()
        run("heavy")
        story.after = snapshot(process)

        idle = lab.seen("heavy")[-1]["worker"]
        os.kill(idle, signal.SIGKILL)
        until(process, lambda: not living(idle))
        run("deaths")
        until(process, lambda: not lab.survivors("orphan"))
        start("last")
        story.code, story.said = process.wait(300), process.said()
    story.results = lab.results()
    return story


def printed(story, label):
    return story.lab.store.trial(story.ids[label]).output()


def notes(story, label):
    return re.findall(rf"^Trial {story.ids[label]} (.*)", story.said, re.MULTILINE)


def attempts(story, label):
    return len(story.lab.seen(label, "begun"))


@pytest.mark.parametrize("label", ["first", "second", "last"])
def test_trials_run_side_by_side_at_first_after_a_lull_and_after_workers_died(story, label):
    assert len({trial["worker"] for trial in story.lab.seen(label)}) == 2


def test_workers_outlast_a_lull_and_trials_that_fail_or_crash(story):
    first, *later = ({t["worker"] for t in story.lab.seen(label)} for label in ("first", "second", "heavy"))
    assert later == [first, first]


def test_a_reused_worker_gives_the_same_bits_as_this_process(story):
    lab, other = story.lab, story.lab.steering / "unbroken"
    lab.write_probes(REAL, "real")
    assert lab.sweep_here("real", other).trials["trial_id"].tolist() == [story.ids[label] for label in REAL]
    for label in REAL:
        for name in ("scores.json", "curves.json", "weights.safetensors"):
            file = f"trials/{story.ids[label]}/{name}"
            assert (lab.store.root / file).read_bytes() == (other / file).read_bytes()


def test_a_trial_finds_nothing_of_those_before_it(story):
    assert [trial["found"] for trial in story.lab.seen("traces")] == [[False] * 3] * 4
    assert [printed(story, f"traces-{n}").count("UserWarning: take care") for n in range(4)] == [1] * 4
    pids = [attempt["pid"] for attempt in story.lab.log("begun")]
    assert len(set(pids)) == len(pids)


def test_a_stall_is_noted_once_and_reported_while_it_lasts(story):
    [note] = notes(story, "stalls")
    assert re.match(r"has made no progress for \d+s\. It is in wait \(probes\.py:\d+\), ", note)
    assert "resources.time_limit" in note
    assert re.search(r"no progress for \d+s$", story.stalled) and "no progress" not in story.recovered
    assert story.results["stalls"]["status"] == "done"


def test_all_that_a_trial_prints_arrives_in_order_however_it_ends(story):
    assert printed(story, "babbles") == "native, caf\\xe9 \\x1b[2J\na program\nnaïve"
    assert printed(story, "crashes") == "\n[another attempt]\n".join(["last words"] * ATTEMPTS)
    assert not any(printed(story, label) for label in REAL)


def test_output_and_curves_arrive_while_a_trial_runs(story):
    assert story.live_output == "about to hang\n"
    assert story.live_points == [{"total_step": 5, "loss": 1.5}]


def test_a_cancelled_trial_leaves_its_checkpoint_and_no_result_or_process_and_is_not_lost(story):
    assert story.lab.store.trial(story.ids["hangs"]).checkpoint()
    assert "hangs" not in story.results
    assert not story.lab.survivors("hangs")
    assert not any("lost" in note for note in notes(story, "hangs"))


def test_a_file_that_an_option_names_reaches_the_worker_as_a_copy_that_goes(story):
    [seen] = story.lab.seen("reader")
    assert seen["text"] == "1 2 3 4"
    assert Path(seen["path"]).name == "table.txt" and not Path(seen["path"]).exists()


def test_a_trial_gets_its_share_and_the_real_home(story):
    trial = story.lab.seen("first")[0]
    assert (trial["device"], trial["threads"], trial["home"]) == ("cpu", 1, str(Path.home()))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_workers_read_one_shared_copy_of_the_images(story):
    [(file, _, writeable)] = {tuple(step["images"]) for step in story.held}
    assert "plasma" in file and not writeable


def test_an_error_fails_its_trial_alone(story):
    failed = {label for label, result in story.results.items() if result["status"] != "done"}
    assert (story.code, failed) == (1, {*FAILING, "dies-always"})
    assert len(story.results) == len(story.ids) - 1
    result = story.results["raises"]
    assert (result["trial_id"], result["config"]["label"]) == (story.ids["raises"], "raises")
    assert (result["provenance"]["device"], attempts(story, "raises")) == ("cpu", 1)
    assert story.results["exits"]["error"].endswith(": SystemExit: 3")
    assert "allocate" in story.results["memory"]["error"]


def test_a_failure_begins_with_the_users_line_as_it_ran(story):
    result = story.results["raises"]
    assert re.fullmatch(r"probes\.py:\d+ in fail: ValueError: first line", result["error"])
    ending = "in fail\n    raise getattr(builtins, kind)(text)\nValueError: first line\nsecond line\n"
    assert result["traceback"].endswith(ending) and "in run_trial" in result["traceback"]


def test_error_texts_and_warnings_are_short_and_valid_utf_8(story):
    result = story.results["rambles"]
    [warning] = [line for line in story.said.splitlines() if "without checkpoints" in line]
    for text, most in ((result["error"], 1000), (warning, 1000), (result["traceback"], 20_000)):
        assert most / 2 < len(text.encode()) <= most + 100
        assert re.search(r"head caf\\udce9\.png x+.*left out.*x+ tail", text, re.DOTALL)
    assert "in ramble" in result["traceback"]
    assert story.results["mumbles"]["error"].endswith(": Unspeakable: <exception str() failed>")


def test_a_trial_whose_process_died_runs_again(story):
    assert (story.results["dies-once"]["status"], attempts(story, "dies-once")) == ("done", 2)


def test_a_trial_that_always_dies_fails(story):
    result = story.results["dies-always"]
    assert f"died {ATTEMPTS} times" in result["error"]
    assert result["traceback"] == "The trial's process died of signal 9 (Killed)\n"
    assert attempts(story, "dies-always") == ATTEMPTS


def test_a_trial_that_is_killed_as_by_the_kernel_ends_alone_and_one_that_crashes_does_not(story):
    assert re.findall(r"Trial (\w+) .*run alone", story.said) == [story.ids["dies-always"]]


def test_a_crash_in_native_code_counts_as_a_death_and_leaves_a_traceback(story):
    result = story.results["crashes"]
    assert result["error"].endswith(f"its worker died {ATTEMPTS} times: {CRASHED}")
    assert re.search(r"in crash\n +ctypes.string_at\(0\).*signal 11", result["traceback"], re.DOTALL)
    assert attempts(story, "crashes") == ATTEMPTS


def test_a_trial_and_its_programs_end_with_their_worker_and_it_runs_again(story):
    assert not story.lab.survivors("orphan")
    assert f"lost its worker: {CRASHED}" in notes(story, "orphan")
    assert story.results["orphan"]["status"] == "done"


def test_finished_trials_leave_nothing_in_the_sweep_or_its_driver(story):
    assert story.after.memory - story.before.memory < HEAVY_TRIALS * WEIGHTS / 2
    assert story.after.files - story.before.files < HEAVY_TRIALS / 10
    assert (story.lab.store.trials / story.ids["heavy-0"] / "weights.safetensors").stat().st_size > WEIGHTS


def test_every_socket_is_on_loopback(story):
    sockets = story.before.sockets
    assert any(socket.status == psutil.CONN_LISTEN for socket in sockets)
    for address in {end.ip for socket in sockets for end in (socket.laddr, socket.raddr) if end}:
        assert ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback


def test_the_folder_is_private_and_nothing_is_left(story):
    assert story.after.mode == 0o700
    assert story.after.footprint.gone()
    assert not living(*(attempt["worker"] for attempt in story.lab.log("begun")))
