"""The driver process: makes the calls to Ray that its parent asks for, until that ends it."""

import math
import os
import shutil
import socket
import sys
import threading
import time
import traceback
from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from seqml.errors import InputError
from tune.execution.garbage import without_gc
from tune.execution.ray import connecting
from tune.execution.ray.channel import Channel, Closed, Parcel
from tune.execution.ray.driver_process import end_session

with without_gc():
    import ray
    from ray.exceptions import RayError

IDLE_SECONDS = 0.2

REPORTS_A_SECOND = 250
"""More workers than this report less often. A trial's end is always reported at once."""


class Driver:
    """Makes the sweep's calls to Ray, with ids in place of actors and object references."""

    def __init__(self) -> None:
        self._actors: dict[int, Any] = {}
        self._idle_calls: dict[int, ray.ObjectRef] = {}
        self._awaited: dict[int, ray.ObjectRef] = {}
        """Each worker's pending call. For an idle one it is `wait_forever`, which fails if it dies."""
        self._pings: dict[int, ray.ObjectRef] = {}
        self._objects: dict[str, ray.ObjectRef] = {}

    def connect(self, address: str | None) -> None:
        if address:
            connecting.join(address)
        else:
            connecting.start_local()

    def address(self) -> str:
        return str(ray.get_runtime_context().gcs_address)

    def nodes(self) -> dict[str, dict[str, float]]:
        return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}

    def free(self) -> dict[str, float]:
        return ray.available_resources()

    @cached_property
    def _actor_class(self) -> Any:
        """The workers' class, which Ray exports once. The service's driver needs none."""
        from tune.execution.ray.worker import Worker

        return ray.remote(Worker)

    def start(self, worker: int, share: Any, avoided: Collection[str]) -> None:
        selector = {"ray.io/node-id": f"!in({','.join(avoided)})"} if avoided else None
        options = {"num_cpus": share.cpus, "num_gpus": share.gpus, "label_selector": selector}
        self._actors[worker] = self._actor_class.options(max_concurrency=4, **options).remote()
        self._idle_calls[worker] = self._actors[worker].wait_forever.remote()
        self._awaited[worker] = self._actors[worker].ready.remote()

    def stop(self, worker: int) -> None:
        del self._idle_calls[worker], self._awaited[worker]
        self._pings.pop(worker, None)
        ray.kill(self._actors.pop(worker))

    def put(self, content: object) -> object:
        return self._hold(ray.put(content))

    def run(self, worker: int, assignment: object, job: Parcel, inputs: Mapping[str, str]) -> None:
        references = {name: self._objects[key] for name, key in inputs.items()}
        self._pings[worker] = ping = self._actors[worker].ping.remote()
        self._awaited[worker] = self._actors[worker].start.remote(ping, assignment, job, references)

    def had_begun(self, worker: int) -> bool:
        """Return whether a dead worker was alive when it was given its last job."""
        try:
            ray.get(self._pings[worker])
        except RayError:
            return False
        return True

    def pause(self, worker: int) -> None:
        self._actors[worker].pause.remote()

    def cancel(self, worker: int) -> None:
        self._awaited[worker] = self._actors[worker].cancel.remote()

    def reports(self) -> list[tuple[int, list[tuple[Any, ...]]]]:
        """Wait a moment for reports, and return the next of each worker that has one."""
        workers = {report: worker for worker, report in self._awaited.items()}
        if not workers:
            time.sleep(IDLE_SECONDS)
        elif ray.wait(list(workers), timeout=IDLE_SECONDS)[0]:
            ready, _ = ray.wait(list(workers), num_returns=len(workers), timeout=0)
            return [(workers[report], self._report(workers[report])) for report in ready]
        return []

    def fetch(self, ticket: str) -> Parcel | None:
        try:
            return ray.get(self._objects.pop(ticket))
        except RayError:
            return None

    def discard(self, ticket: str) -> None:
        del self._objects[ticket]

    def _report(self, worker: int) -> list[tuple[Any, ...]]:
        try:
            events = ray.get(self._awaited[worker])
        except RayError as error:
            # Of the memory monitor's words only the first line: it goes on to list other programs' commands.
            is_memory = isinstance(error, ray.exceptions.OutOfMemoryError)
            events = [("died", str(error).strip().partition("\n")[0] if is_memory else str(error))]
        if events[-1][0] == "progressed":
            seconds = math.ceil(len(self._actors) / REPORTS_A_SECOND)
            self._awaited[worker] = self._actors[worker].report.remote(seconds)
        else:
            self._awaited[worker] = self._idle_calls[worker]
        return [tuple(map(self._hold, event)) for event in events]

    def _hold(self, value: object) -> object:
        """Keep an object reference, and return its id. Any other value is returned as it is."""
        if not isinstance(value, ray.ObjectRef):
            return value
        self._objects[value.hex()] = value
        return value.hex()


def main(parent: int, *descriptors: int) -> None:
    folder, driver = Path.cwd(), Driver()
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
        threading.Thread(target=_answer, args=(driver, Channel(socket.socket(fileno=descriptor)))).start()
    while os.getppid() == parent:
        time.sleep(0.2)
    end_session(os.getpid())  # The parent was killed before it could.
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)


def _answer(driver: Driver, channel: Channel) -> None:
    """After a failure, the parent finds the channel closed and reads the log."""
    try:
        while True:
            channel.send(_call(driver, *channel.receive(spill=True)))
    except Closed:
        pass
    except BaseException:
        traceback.print_exc()
    channel.close()


def _call(driver: Driver, method: str, arguments: tuple[Any, ...]) -> object:
    try:
        return getattr(driver, method)(*arguments)
    except InputError as error:
        return error


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
