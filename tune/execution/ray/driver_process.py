"""Starts the driver process, so that a Ray of its own stays on loopback, and ends all that it started."""

import os
import re
import secrets
import shutil
import site
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import psutil

from seqml.errors import InputError
from tune.execution.ray.channel import Channel, Closed, Ticket
from tune.records.errors import RayError
from tune.records.import_path import import_path

LOOPBACK = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this makes the node's address 127.0.0.1
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_AUTH_MODE": "token",  # loopback is open to the machine's other users
}
NO_UPLOAD = {"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}  # or `uv run` makes Ray upload the working folder
TUNING = {
    # Ray would start an idle worker for every CPU.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    # Nothing reads these records, and they grow with every trial.
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_ROTATION_MAX_BYTES": "10000000",  # logs: 512 MB, five times over, by default
    "RAY_ROTATION_BACKUP_COUNT": "1",
    "DASHBOARD_METRIC_PORT": "0",  # any port: another Ray may have the usual one
    "RAY_worker_niceness": "0",  # by default a trial yields to every other program on the machine
}
INHERITED = {"RAY_OVERRIDE_RESOURCES", "RAY_memory_usage_threshold"}
"""The user's other Ray variables are meant for their own cluster, and could undo ours."""

CREDENTIAL_FILES = ("RAY_AUTH_TOKEN_PATH", "RAY_TLS_CA_CERT", "RAY_TLS_SERVER_CERT", "RAY_TLS_SERVER_KEY")

LONGEST_TEMP = 20
"""Ray adds up to 68 characters and we add 15, and the path of a socket holds 103."""


class DriverProcess:
    """Calls the methods of the `Driver` in that process. Two threads may do so at once."""

    def __init__(self, channels: list[Channel], environment: dict[str, str]) -> None:
        self.environment = environment | {"HOME": str(Path.home())}
        """That with which another program can join the same Ray."""
        self._channels = SimpleQueue[Channel]()
        for channel in channels:
            self._channels.put(channel)

    def call(self, method: str, *arguments: object) -> Any:
        channel = self._channels.get()
        channel.send((method, arguments))
        answer = channel.receive(spill=True)
        self._channels.put(channel)  # One whose call was cut short may still hold that call's answer.
        if isinstance(answer, InputError):
            raise answer
        return answer

    def fetch(self, ticket: Ticket) -> Any:
        """Return what a trial has sent, or None if that was lost with its worker."""
        parcel = self.call("fetch", ticket) if isinstance(ticket, str) else ticket
        return parcel and parcel.open()

    def discard(self, ticket: Ticket) -> None:
        if isinstance(ticket, str):
            self.call("discard", ticket)


@contextmanager
def driver_process(address: str | None) -> Iterator[DriverProcess]:
    """Give a driver that has joined the cluster, or started a Ray. On leaving, its processes and files go."""
    with ExitStack() as stack:
        try:
            fits = address or len(os.fsencode(tempfile.gettempdir())) <= LONGEST_TEMP
            folder = Path(tempfile.mkdtemp(prefix="seqml-", dir=None if fits else "/tmp"))
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            # Ray asks three cloud metadata services where it runs, even with usage statistics off, unless
            # this file is in its HOME. There is no official switch.
            (folder / "ray_bootstrap_config.yaml").write_text("{}")
        except OSError as error:
            raise InputError(f"Cannot make a temporary folder: {error}. Make room, or set TMPDIR.") from None
        log = folder / "driver.log"
        environment = _guest_environment() if address else _environment(folder)
        ours, theirs = zip(socket.socketpair(), socket.socketpair(), strict=True)
        channels = [stack.enter_context(closing(Channel(end))) for end in ours]
        with theirs[0], theirs[1], log.open("wb") as output:
            descriptors = [end.fileno() for end in theirs]
            driver = subprocess.Popen(
                [sys.executable, "-m", "tune.execution.ray.driver", *map(str, [os.getpid(), *descriptors])],
                cwd=folder,
                env=environment,
                pass_fds=descriptors,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,  # Ctrl-C goes to the controller alone, and the session marks our own
            )
            stack.callback(driver.wait)
            stack.callback(driver.kill)  # in case a second Ctrl-C cuts end_session short
            stack.callback(end_session, driver.pid)
        try:
            process = DriverProcess(channels, environment)
            process.call("connect", address)
            yield process
        except Closed:
            said = log.read_text(errors="replace")
            raise RayError(f"Ray stopped unexpectedly: {last_line(said)}", said) from None
        except RayError as error:
            raise RayError(str(error), log.read_text(errors="replace") + error.log) from None


def last_line(log: str) -> str:
    """The last line that names an exception or a fatal error: the others seldom bear on a failure."""
    lines = re.findall(r"^(?:[\w.]+(?:Error|Exception): |\[[^]]* [CE] \d+ \d+\] )(.+)", log, re.MULTILINE)
    return lines[-1][:300] if lines else "it crashed or was killed, and gave no reason."


def end_session(leader: int) -> None:
    """Kill the processes of the driver's session, except the caller, and wait until they are dead.

    They hold nothing worth saving, and an orderly `ray.shutdown` takes seconds and can leave some behind.
    """
    deadline = time.monotonic() + 10  # a process stuck in a device driver cannot be killed
    while (members := session_members(leader)) and time.monotonic() < deadline:
        for process in members:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        time.sleep(0.02)


def session_members(leader: int) -> list[psutil.Process]:
    members = []
    for pid in set(psutil.pids()) - {0, os.getpid()}:
        with suppress(OSError, psutil.Error):
            if os.getsid(pid) == leader and _alive(process := psutil.Process(pid)):
                members.append(process)
    return members


def _alive(process: psutil.Process) -> bool:
    """A killed process shows as a zombie while its other threads still hold its memory and files."""
    return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1


def _environment(folder: Path) -> dict[str, str]:
    inherited = {
        name: value for name, value in os.environ.items() if name in INHERITED or not name.startswith("RAY_")
    }
    private = {
        "HOME": str(folder),
        "SEQML_SCRATCH": str(folder),  # for the files that trials are sent, which go when this folder does
        "SEQML_HOME": str(Path.home()),  # which trials get back
        "RAY_TMPDIR": str(folder),  # Ray opens its folder in this to everybody, so this one keeps them out
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        # Ray's processes import what this one does, whatever their HOME and working folder.
        "PYTHONUSERBASE": site.getuserbase(),
        "PYTHONPATH": import_path(),
        # Ray's agents must reach each other directly, never through the user's proxy.
        "no_proxy": ",".join(filter(None, ["127.0.0.1,localhost", os.environ.get("no_proxy")])),
    }
    return inherited | LOOPBACK | NO_UPLOAD | TUNING | private


def _guest_environment() -> dict[str, str]:
    """For joining a user's cluster, with their token and settings. None of it is passed to the workers."""
    inherited = dict(os.environ)
    # The driver has another working folder.
    paths = {name: str(Path(inherited[name]).absolute()) for name in CREDENTIAL_FILES if inherited.get(name)}
    # gRPC's own resolver also waits for name servers outside, which may never answer.
    defaults = {"RAY_NUM_REDIS_GET_RETRIES": "2", "GRPC_DNS_RESOLVER": "native"}
    return defaults | inherited | paths | NO_UPLOAD | {"PYTHONPATH": import_path()}
