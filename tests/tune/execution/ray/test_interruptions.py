"""One sweep of 11 trials on a real Ray is ended in every way, damaged, and run again until it is finished."""

import os
import re
import signal
from types import SimpleNamespace

import pandas as pd
import psutil
import pytest

from tests.tune.execution.ray.probing import Footprint, driver_of
from tests.tune.lab import HELD_AT, PLACES, Lab, cut_short, once_each
from tests.tune.processes import alive, eventually
from tests.tune.sweeps import stored

pytestmark = [pytest.mark.ray, pytest.mark.slow]

ENDINGS = {signal.SIGKILL: (3, 4), signal.SIGTERM: (6,), signal.SIGINT: (7, 8)}
"""The seeds that are in mid-domain when each signal arrives."""


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("story"))
    lab.write(seeds=11)
    story = SimpleNamespace(lab=lab, endings={})
    table = lab.store.root / "sweeps/s/trials.csv"
    for number, seeds in ENDINGS.items():
        lab.hold(*seeds)
        lab.use_workers(len(seeds))
        with lab.sweep() as process:
            lab.held(process, len(seeds))
            if number == signal.SIGKILL:
                story.pid, story.second = process.pid, lab.run("sweep", "s.yaml")
                story.status = eventually(
                    lambda: (said := lab.run("status", "s")).out.count("70% after") == 2 and said
                )
            children = psutil.Process(process.pid).children(recursive=True)
            footprint = Footprint(driver_of(process.pid))
            os.killpg(process.pid, number)
            code = process.wait(120)
        if number == signal.SIGKILL:
            eventually(lambda: footprint.gone() and not alive(children))  # noqa: B023
        story.endings[number] = SimpleNamespace(
            code=code,
            said=process.said(),
            children=children,
            left=alive(children),
            gone=footprint.gone(),
            status=lab.run("status", "s").out,
            table=pd.read_csv(table) if table.exists() else None,
        )
    story.ids = ids = lab.ids()
    for seed, file in ((0, "result.json"), (1, "scores.json"), (7, "checkpoint")):
        cut_short(lab.store.trials / ids[seed] / file)
    lab.hold(9)
    lab.use_workers(1)
    with lab.sweep() as process:
        eventually(lambda: lab.log("held") or process.poll() is not None)
        story.killed = lab.held(process, 1)[9]["pid"]
        os.kill(story.killed, signal.SIGKILL)
        eventually(lambda: "lost its worker" in process.said())
        lab.hold()
        story.code, story.said = process.wait(300), process.said()
    return story


@pytest.mark.parametrize(
    ("number", "code"), [(signal.SIGKILL, -9), (signal.SIGTERM, 143), (signal.SIGINT, 130)]
)
def test_each_ending_has_its_code_and_leaves_no_process_and_no_trial_as_running(story, number, code):
    ending, done = story.endings[number], ENDINGS[number][0]
    assert ending.code == code
    assert ending.children and not ending.left
    assert ending.gone
    assert "Traceback" not in ending.said
    assert ending.status.splitlines() == [
        "s: not running. Run the sweep again to go on",
        f"11 trials: {done} done, {11 - done} pending",
    ]
    if number != signal.SIGKILL:
        assert ending.table["status"].tolist() == ["done"] * done + ["pending"] * (11 - done)


def test_the_same_command_finishes_with_the_bits_of_an_unbroken_run(story):
    assert story.code == 0, story.said
    story.lab.assert_equal_to_an_unbroken_run()
    assert story.lab.run("status", "s").out.splitlines() == ["s: finished", "11 trials: 11 done"]


def test_no_step_is_taken_twice_unless_its_record_was_damaged(story):
    """Stages spare a damaged result all its steps, and a damaged checkpoint its first domain."""
    again = once_each([7], [(1, 0), (1, 1)])
    assert story.lab.steps() == once_each(range(11)) + again
    assert f"Trial {story.ids[7]} starts afresh, without its checkpoint: it is damaged" in story.said


def test_results_say_where_they_were_resumed_and_checkpoints_are_gone(story):
    breaks = [stored(story.lab.store.root, id_)["provenance"].get("resumed") for id_ in story.ids]
    assert breaks == [[{"at": HELD_AT}] if seed in (3, 4, 6, 8, 9) else None for seed in range(11)]
    assert not story.lab.checkpoints()
    assert not list(story.lab.store.root.rglob(".*"))


def test_a_trial_whose_process_is_killed_goes_on_in_another(story):
    pids = [step["pid"] for step in story.lab.log() if step["seed"] == 9]
    assert [pid == story.killed for pid in pids] == [place < (1, 2) for place in PLACES]
    assert f"Trial {story.ids[9]} goes on from its checkpoint, at 70%" in story.said


def test_a_second_controller_is_refused_and_told_of_the_first(story):
    assert story.second.code == 2
    assert f"process {story.pid} " in story.second.err


def test_status_from_another_terminal(story):
    head, counts, left, *running = story.status.out.splitlines()
    assert re.fullmatch(rf"s: running for .*s, as process {story.pid} on .+", head)
    assert counts == "11 trials: 3 done, 2 running, 6 pending"
    assert re.fullmatch(r"About .+ left", left)
    assert [line.split()[:4] for line in running] == [
        [story.ids[seed], "running", f"seed={seed}:", "70%"] for seed in (3, 4)
    ]
