"""The driver process: starts a local Ray and runs Tune on it, until the controller ends it."""

import os
import shutil
import socket
import sys
import threading
import time
import traceback
from pathlib import Path

from tune.runner.channel import Channel
from tune.runner.process import end_session


def main(descriptor: str, controller: str, folder: str, home: str) -> None:
    # Not a daemon: after a failure it keeps this process until the controller has read the log.
    threading.Thread(target=_outlive, args=(int(controller), Path(folder))).start()
    os.set_inheritable(int(descriptor), False)
    channel = Channel(socket.socket(fileno=int(descriptor)))
    try:
        _drive(channel, Path(folder), home)
    except BaseException:
        traceback.print_exc()
    channel.close()


def _drive(channel: Channel, folder: Path, home: str) -> None:
    import ray

    ray.init(
        address="local",
        num_cpus=_allowed_cpus(),
        include_dashboard=False,
        log_to_driver=False,
        runtime_env={"env_vars": {"HOME": home}},
        _temp_dir=str(folder),
    )
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    share = channel.ask("share", nodes)

    from tune.runner.scheduling import fit

    fit(channel, share, sum(map(share.places, nodes)), folder / "tune")


def _allowed_cpus() -> int | None:
    """The cores that taskset or SLURM leaves us, which Ray overlooks. None lets Ray count."""
    if sys.platform == "linux" and (allowed := len(os.sched_getaffinity(0))) != os.cpu_count():
        return allowed
    return None


def _outlive(controller: int, folder: Path) -> None:
    """Clean up after a controller that was killed before it could."""
    while os.getppid() == controller:
        time.sleep(0.2)
    end_session(os.getpid())
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
