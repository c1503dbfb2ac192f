"""Connects the driver process to Ray: starts one of its own, or joins a user's cluster."""

import os
import runpy
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import psutil

from seqml.errors import InputError
from tune.execution.ray.driver_process import session_members
from tune.records.jobs import check_address

CONNECT_SECONDS = 5
LEAST_SHARED_BYTES = 2**30

NODE = ("--include-log-monitor=false", "--min-worker-port=0", "--max-worker-port=0")
HEAD = ("--head", "--include-dashboard=false", "--no-monitor", "--port=0", "--dashboard-agent-listen-port=0")
"""A port of 0 is any that is free. `ray.init` has no such options, and none to leave out idle services."""

IDLE = ("dashboard.py", "ray.util.client.server")
"""No option leaves out these two: the reporter of usage statistics, and the server of ray:// addresses."""


def start_local() -> None:
    import ray

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = {
        "num-cpus": _allowed_cpus(),
        "num-gpus": _allowed_gpus() if _torch_can_use_gpus() else 0,
        "ray-client-server-port": port,
    }
    # Ray would put its whole object store on disk if that were larger than the shared memory.
    if sys.platform == "linux" and (shared := shutil.disk_usage("/dev/shm").free) > LEAST_SHARED_BYTES:
        os.environ["RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES"] = str(int(0.95 * shared))
    flags = [f"--{name}={value}" for name, value in options.items() if value is not None]
    subprocess.run([sys.executable, "-m", "ray.scripts.scripts", "start", *HEAD, *NODE, *flags], check=True)
    for process in session_members(os.getpid()):
        with suppress(psutil.NoSuchProcess):
            if any(word.endswith(IDLE) for word in process.cmdline()):
                process.kill()
    address = Path(os.environ["RAY_TMPDIR"], "ray", "ray_current_cluster").read_text()
    ray.init(address=address, log_to_driver=False)


def join(address: str) -> None:
    import ray

    if address == "auto":
        address = os.environ.get("RAY_ADDRESS") or address
    check_address(address)
    if address != "auto":
        _knock(address)
    # Without a node here, `ray.init` would wait a minute before it failed.
    if not any(process.info["name"] == "raylet" for process in psutil.process_iter(["name"])):
        if address == "auto":
            raise InputError("--address auto: no Ray runs on this machine, and RAY_ADDRESS is not set.")
        raise InputError(
            f"This machine is not a node of the Ray cluster at {address}. Run seqml on the head, or first "
            f"join with: ray start --address {address} --num-cpus 0"
        )
    # Ray puts the working folder on every worker's import path. On another node, anyone could make ours.
    os.chdir("/")
    try:
        ray.init(address=address, log_to_driver=False)
    except (ray.exceptions.AuthenticationError, ConnectionError):  # Older releases do not tell them apart.
        raise InputError(
            f"Cannot join the Ray cluster at {address}. If that is its head's address, it needs its token in "
            "RAY_AUTH_TOKEN, RAY_AUTH_TOKEN_PATH or ~/.ray/auth_token, and this one is missing or wrong. "
            "For a cluster without authentication, set RAY_AUTH_MODE=disabled."
        ) from None
    except RuntimeError as error:
        reason = " ".join(str(error).split())
        raise InputError(f"Cannot join the Ray cluster at {address}: {reason:.400}") from None


def _knock(address: str) -> None:
    """Ray itself goes on trying for minutes."""
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(
            f"Cannot reach a Ray cluster at {address}: {reason}. "
            "Give the address that `ray start --head` printed."
        ) from None


def _allowed_cpus() -> int | None:
    """The cores that taskset or SLURM leaves us, which Ray overlooks. None lets Ray count."""
    if sys.platform == "linux" and (allowed := len(os.sched_getaffinity(0))) != os.cpu_count():
        return allowed
    return None


def _allowed_gpus() -> int | None:
    """Ray takes -1, which hides every card, for a card, and counts a card's MIG instances as one."""
    cards = os.environ.get("CUDA_VISIBLE_DEVICES", "").strip()
    if cards.startswith("-"):
        return 0
    return len(cards.split(",")) if cards.startswith("MIG-") else None


def _torch_can_use_gpus() -> bool:
    """Whether torch is a GPU build, read from its version file since importing it takes seconds."""
    build = runpy.run_path(str(metadata.distribution("torch").locate_file("torch/version.py")))
    return bool(build["cuda"] or build["hip"])
