"""A sweep goes on when its terminal closes or its reader goes. Other commands end quietly."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pytest

from tests.tune.processes import ROOT, eventually
from tests.tune.sweeps import sweep_of

pytestmark = pytest.mark.slow

FINISHED = (0, ["done"] * 3, True)
STOPPED = (129, ["done", "pending", "pending"], True)


def environment():
    """That of a user's shell, in which Python buffers its output."""
    return os.environ | {"PYTHONPATH": str(ROOT), "PYTHONUNBUFFERED": "", "TERM": "xterm"}


@contextmanager
def held_sweep(*arguments, **streams):
    Path("s.yaml").write_text(json.dumps(sweep_of(seeds=3)))
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL) | streams
    command = [sys.executable, "-m", "tests.tune.cli.held_sweep", *arguments]
    with subprocess.Popen(command, env=environment(), start_new_session=True, **streams) as process:
        try:
            eventually(lambda: Path("held").exists() or process.poll() is not None)
            yield process
        finally:
            process.kill()


@contextmanager
def on_a_terminal():
    ours, theirs = os.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with os.fdopen(ours, "rb", 0) as terminal, held_sweep("terminal", **streams) as process:
        os.close(theirs)
        assert terminal.read(2**16).startswith(b"s: 1 cell")
        yield process, terminal


def outcome(process, out):
    code = process.wait(120)
    return code, pd.read_csv(out / "sweeps/s/trials.csv")["status"].tolist(), Path("reported").exists()


@pytest.mark.parametrize(
    ("way", "closed"),
    [("command", "stdout"), ("command", "stderr"), ("command", "stdout stderr"), ("python", "stderr")],
)
def test_a_sweep_outlives_its_reader(out, way, closed):
    with held_sweep(way, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        for name in closed.split():
            getattr(process, name).close()
        Path("go").touch()
        assert outcome(process, out) == FINISHED
        if closed == "stdout":
            assert process.stderr.read().splitlines()[-1].startswith(b"[3/3] done")
        elif (way, closed) == ("command", "stderr"):
            assert b"Tables: " in process.stdout.read()


def test_a_sweep_outlives_its_terminal(out):
    with on_a_terminal() as (process, terminal):
        terminal.close()
        process.send_signal(signal.SIGHUP)  # as a shell passes it on
        Path("go").touch()
        assert outcome(process, out) == FINISHED


def test_sighup_stops_a_sweep_whose_terminal_is_still_there(out):
    with on_a_terminal() as (process, terminal):
        process.send_signal(signal.SIGHUP)
        said = b""
        while b"Interrupted" not in said:
            said += terminal.read(2**16)
        assert outcome(process, out) == STOPPED


def test_sighup_stops_a_sweep_that_never_had_a_terminal(out):
    with held_sweep() as process:
        process.send_signal(signal.SIGHUP)
        assert outcome(process, out) == STOPPED


def test_under_nohup_it_stays_ignored(out):
    with held_sweep("nohup") as process:
        process.send_signal(signal.SIGHUP)
        Path("go").touch()
        assert outcome(process, out) == FINISHED


@pytest.mark.parametrize("command", ["presets quickstart", "status", "table s"])
def test_other_commands_end_quietly_without_a_reader(cli, command):
    assert cli("sweep", sweep_of()).code == 0
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as pipe:
        done = subprocess.run(
            [sys.executable, "-m", "tune", *command.split()],
            env=environment(),
            stdout=pipe,
            stderr=subprocess.PIPE,
        )
    assert (done.returncode, done.stderr) == (1, b"")
