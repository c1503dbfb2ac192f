"""Waiting for other processes, looking into them, and confining them."""

import re
import shutil
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
SEQML = [sys.executable, "-m", "tune"]
WITHOUT_A_REPORT = [
    sys.executable,
    "-c",
    "from tune.cli import main; from tune.execution import controller;"
    "controller.write_report = lambda tables, unless_current: None; main()",
]
HEAVY = {"ray", "torch", "optuna", "scipy.optimize"}
COMMANDS = """
import sys
from tune.cli import main

for command in sys.argv[1:]:
    sys.argv[1:] = command.split()
    try:
        main()
    except SystemExit as stop:
        assert stop.code == 0, command
"""
LOOPBACK_UP = (
    "import fcntl, os, socket, struct, sys;"
    "fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH22x', b'lo', 0x41));"  # SIOCSIFFLAGS, up
    "os.execvp(sys.argv[1], sys.argv[1:])"
)


def tracer(trace):
    """A command prefix that records network calls in a network with only loopback; empty where that fails."""
    prefix = ["unshare", "--map-root-user", "--net", sys.executable, "-c", LOOPBACK_UP]
    prefix += ["strace", "-f", "--seccomp-bpf", "-s0", "-yy"]
    prefix += ["-e", "trace=bind,listen,connect,sendto,sendmsg,sendmmsg", "-o", str(trace)]
    works = shutil.which("unshare") and subprocess.run([*prefix, "true"], capture_output=True).returncode == 0
    return prefix if works else []


def assert_only_loopback(trace):
    """A TCP socket is open to others once it listens. Before that, Ray 2.52 binds some to find free ports."""
    text = trace.read_text()
    listening = set(re.findall(r"listen\(\d+<TCP(?:v6)?:\[(?:\[?(.*?)\]?:)?\d+\]>", text))
    calls = re.sub(r"bind\(\d+<TCP.*", "", text)
    named = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', calls))
    assert listening and named
    assert listening | named <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert "htons(53)" not in text


def alive(processes):
    living = []
    for process in processes:
        try:
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                living.append(process)
        except psutil.NoSuchProcess:
            continue
    return living


def eventually(condition, seconds=300, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(pause)
    return value


def covering(folder, cover):
    """A command prefix under which `folder` shows what is in `cover`; empty where that cannot be done."""
    script = 'mount --bind "$0" "$1" && shift && exec "$@"'
    return ["unshare", "--map-root-user", "--mount", "sh", "-c", script, cover, folder] if can_cover() else []


@cache
def can_cover():
    command = "unshare --map-root-user --mount mount --bind /usr /tmp"
    return subprocess.run(command, shell=True, capture_output=True).returncode == 0


def loaded_by(*arguments):
    run = subprocess.run([sys.executable, "-X", "importtime", *arguments], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr[-2000:]
    modules = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "seqml.errors" in modules
    return modules


def loaded_by_commands(*commands):
    """By one process that runs these `seqml` commands in turn."""
    return loaded_by("-c", COMMANDS, *commands)
