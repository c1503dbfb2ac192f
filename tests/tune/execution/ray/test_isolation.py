"""What a run does to the machine, and to the program that asked for it."""

import os
import re
import site
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.tune.processes import ROOT, tracer
from tune.execution.ray.driver_process import _environment

pytestmark = [pytest.mark.ray, pytest.mark.slow]


CALLER = [sys.executable, "-m", "tests.tune.execution.ray.caller"]
ONE_WORKER = '{"CPU": 1, "GPU": 0}'


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    """A program with its own home and working folder, whose Ray variables all point the wrong way."""
    home, work, scratch = (tmp_path_factory.mktemp(name) for name in ("home", "work", "long-name-" * 4))
    trace = scratch / "trace"
    environment = os.environ | {
        "HOME": str(home),
        "TMPDIR": str(scratch),
        "PYTHONPATH": str(ROOT),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_OVERRIDE_RESOURCES": ONE_WORKER,
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
        "RAY_LOG_TO_STDERR": "1",
        "TUNE_RESULT_DIR": str(work),
    }
    prefix = tracer(trace)
    command = [*prefix, *CALLER, "noisy_trials"]
    done = subprocess.run(command, cwd=work, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return SimpleNamespace(done=done, home=home, work=work, trace=trace if prefix else None)


def test_nothing_is_printed(program):
    assert (program.done.stdout, program.done.stderr) == ("", "")


def test_nothing_is_written_to_the_home_or_working_folder(program):
    assert [*program.home.iterdir(), *program.work.iterdir()] == []


def test_no_call_names_an_address_beyond_loopback(program):
    if not program.trace:
        pytest.skip("needs strace and a private network")
    trace = program.trace.read_text()
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', trace))
    assert addresses
    assert addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert "htons(53)" not in trace


def test_what_a_worker_loads_before_it_forks_asks_nothing_of_cuda():
    code = """
import torch
def refuse(): raise SystemExit("CUDA was asked")
torch.cuda.is_available = torch.cuda.device_count = torch.cuda._lazy_init = refuse
from tune.execution.ray.trial_process import preload
preload()
"""
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


def test_a_caller_keeps_its_own_ray_and_hears_what_ours_lacks(monkeypatch):
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", ONE_WORKER)
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
        command = [*CALLER, "beside_an_own_ray", folder]
        environment = _environment(Path(folder))
        done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    refusal, own = done.stdout.splitlines()
    assert re.search("asks for 1 CPU and 1 GPU.* has 1 CPU and 0 GPUs", refusal)
    assert own == "kept [True]"
