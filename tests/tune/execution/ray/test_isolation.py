"""What a run does to the machine, and to the program that asked for it."""

import os
import re
import secrets
import signal
import site
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.tune.execution.ray.probing import ProbeLab, probe
from tests.tune.processes import assert_only_loopback, tracer
from tests.tune.sweeps import DOMAINS, TASKS

pytestmark = [pytest.mark.ray, pytest.mark.slow]

LOOPBACK = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_AUTH_MODE": "token",
    "no_proxy": "127.0.0.1",
}
"""With a ray_bootstrap_config.yaml in HOME, these keep the caller's own Ray on this machine."""


def call(program, lab, cwd, prefix=(), **variables):
    """Runs a program of caller.py, and ends whatever it leaves in its process group."""
    command = [*prefix, sys.executable, "-m", "tests.tune.execution.ray.caller", program]
    command += [lab.folder / "s.yaml", lab.store.root]
    environment = lab.environment | {"PYTHONUSERBASE": site.getuserbase()} | variables
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=cwd, env=environment, start_new_session=True, **streams) as process:
        try:
            out, err = process.communicate(timeout=300)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    assert process.returncode == 0, err
    return out, err


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    """It has its own home and working folder, and Ray variables that all point the wrong way.

    It checks for itself that it keeps its environment, signal handlers and streams, and never imports Ray.
    """
    home, work, scratch = (tmp_path_factory.mktemp(name) for name in ("home", "work", "long-name-" * 4))
    lab, trace = ProbeLab(tmp_path_factory.mktemp("lab"), workers=1), scratch / "trace"
    trials = {
        "tasks": TASKS,
        "domains": DOMAINS,
        "shouts": probe("shout"),
        "fails": probe("fail", "OSError", 1),
    }
    lab.write_probes(trials)
    wrong = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1", "RAY_LOG_TO_STDERR": "1", "TUNE_RESULT_DIR": str(work)}
    prefix = tracer(trace)
    out, err = call("plain", lab, work, prefix, HOME=str(home), TMPDIR=str(scratch), **wrong)
    assert lab.tables().trials["status"].tolist() == ["done", "done", "done", "failed"]
    return SimpleNamespace(lab=lab, out=out, err=err, home=home, work=work, trace=trace if prefix else None)


def test_nothing_is_printed_but_the_sweeps_progress(program):
    headline, *lines = program.err.splitlines()
    assert (program.out, "4 trials" in headline) == ("", True)
    assert [line for line in lines if not re.match(r"\[\d/4\] |\d/4 finished", line)] == []


def test_nothing_is_written_to_the_home_or_working_folder(program):
    assert [*program.home.iterdir(), *program.work.iterdir()] == []


def test_no_call_names_an_address_beyond_loopback(program):
    if not program.trace:
        pytest.skip("needs strace and a private network")
    assert_only_loopback(program.trace)


def test_the_worker_has_loaded_all_that_a_built_in_trial_needs(program):
    printed = {label: program.lab.store.trial(id_).output() for label, id_ in program.lab.labelled().items()}
    assert re.search(r"out\nerr\n.*import time: .* wave\n", printed["shouts"], re.DOTALL)
    assert (printed["tasks"], printed["domains"]) == ("", "")


def test_a_caller_keeps_its_own_ray_and_hears_what_ours_lacks(tmp_path):
    lab = ProbeLab(tmp_path, workers=1)
    lab.write_probes({"look": probe()}, resources={"gpus": 1})
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        own = {"HOME": home, "RAY_TMPDIR": home, "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        out, _ = call("beside_an_own_ray", lab, tmp_path, **LOOPBACK, **own)
    *_, refusal, own = out.splitlines()
    assert re.search("asks for 1 CPU and 1 GPU.* has 1 CPU and 0 GPUs", refusal)
    assert own == "kept [True]"
