"""The driver process: starts a local Ray or joins a cluster, and works until its parent ends it.

A sweep's driver runs Tune. The service's driver is its gateway to the Jobs API.
"""

import os
import runpy
import shutil
import socket
import sys
import threading
import time
import traceback
from importlib import metadata
from pathlib import Path
from typing import Any

from seqml.errors import InputError
from tune.execution.ray import internals
from tune.execution.ray.channel import Channel, Closed
from tune.execution.ray.driver_process import end_session
from tune.execution.ray.imports import without_gc


def main(descriptor: str, controller: str, folder: str, home: str, address: str, role: str) -> None:
    # Not a daemon: after a failure it keeps this process until the controller has read the log.
    threading.Thread(target=_outlive, args=(int(controller), Path(folder))).start()
    os.set_inheritable(int(descriptor), False)
    channel = Channel(socket.socket(fileno=int(descriptor)))
    try:
        _drive(channel, Path(folder), home, address, gateway=role == "gateway")
    except Closed:
        _clean_up(Path(folder))
    except BaseException:
        traceback.print_exc()
    channel.close()


def _drive(channel: Channel, folder: Path, home: str, address: str, *, gateway: bool) -> None:
    try:
        # Imported here, so that an error is reported and the controller is watched from the first moment.
        with without_gc():
            internals.check()
            from tune.execution.ray import jobs_api, joining, scheduling

        context = joining.join(address) if address else _start_ray(folder, home, jobs_api=gateway)
        jobs = jobs_api.Jobs(context.dashboard_url) if gateway else None
    except InputError as error:
        channel.ask("refused", str(error))
        return
    if jobs:
        jobs_api.answer(channel, jobs)
    else:
        scheduling.fit(channel, folder / "tune")


def _start_ray(folder: Path, home: str, *, jobs_api: bool) -> Any:
    import ray

    internals.omit_idle_services(jobs_api=jobs_api)
    return ray.init(
        address="local",
        num_cpus=_allowed_cpus(),
        num_gpus=_allowed_gpus() if _torch_can_use_gpus() else 0,
        include_dashboard=jobs_api,
        dashboard_port=0,
        log_to_driver=False,
        runtime_env={"env_vars": {"HOME": home}},
        _temp_dir=str(folder / "r"),  # Ray opens this one to everybody, so its parent keeps them out
    )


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


def _outlive(controller: int, folder: Path) -> None:
    """Clean up after a controller that was killed before it could."""
    while os.getppid() == controller:
        time.sleep(0.2)
    _clean_up(folder)


def _clean_up(folder: Path) -> None:
    end_session(os.getpid())
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
