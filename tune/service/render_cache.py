"""Slow work happens in other processes, and once for all who ask, so that status stays quick."""

import asyncio
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

from tune.execution.garbage import collect_less

T = TypeVar("T")

KEPT = 32
"""How many products are remembered."""
WORKING_SHARE = 0.1
"""For a page that refreshes itself, a product is not remade more often than this share of the time allows."""


class ProcessPool:
    """A few processes, which start when they are first needed."""

    context = multiprocessing.get_context("spawn")

    def __init__(self, processes: int, *, reuse: bool) -> None:
        self._options: dict[str, Any] = {
            "max_workers": processes,
            "max_tasks_per_child": None if reuse else 1,
        }
        self._pool = self._new_pool()

    async def run(self, function: Callable[..., T], *arguments: object) -> T:
        """Call it in a process. Raise BrokenExecutor if its process dies; the next call gets a new one."""
        try:
            work = self._pool.submit(function, *arguments)
        except BrokenExecutor:
            self._pool = self._new_pool()
            work = self._pool.submit(function, *arguments)
        return await asyncio.wrap_future(work)

    def _new_pool(self) -> ProcessPoolExecutor:
        return ProcessPoolExecutor(mp_context=self.context, initializer=_serve_parent, **self._options)


@dataclass
class Rendering:
    revision: Hashable
    work: "asyncio.Task[Any]"
    good_until: float = 0.0


class RenderCache:
    def __init__(self) -> None:
        self.checks = ProcessPool(2, reuse=False)  # a check may import a user's method
        self.tables = ProcessPool(1, reuse=True)
        self.figures = ProcessPool(1, reuse=True)
        self._renderings: dict[Hashable, Rendering] = {}

    async def rendering(
        self,
        pool: ProcessPool,
        revision: Hashable,
        function: Callable[..., T],
        *arguments: Hashable,
        lag: bool = False,
    ) -> T:
        """Return a rendering, made once for each revision. With `lag`, one of an earlier revision may do."""
        key = function, arguments
        rendering = self._renderings.pop(key, None)
        if rendering and rendering.work.done() and rendering.work.exception():
            rendering = None
        recent = lag and rendering and (not rendering.work.done() or time.monotonic() < rendering.good_until)
        if rendering is None or not (rendering.revision == revision or recent):
            began = time.monotonic()
            made = rendering = Rendering(revision, asyncio.create_task(pool.run(function, *arguments)))
            made.work.add_done_callback(
                lambda _: setattr(made, "good_until", began + (time.monotonic() - began) / WORKING_SHARE)
            )
        self._renderings[key] = rendering
        if len(self._renderings) > KEPT:
            del self._renderings[next(iter(self._renderings))]
        product: T = await asyncio.shield(rendering.work)
        return product

    @staticmethod
    def close() -> None:
        """Kill the processes: Python would wait for a check that is decoding a data set."""
        for process in multiprocessing.active_children():
            process.kill()


def _serve_parent() -> None:
    """Leave Ctrl-C to the server, and end with it however it ends."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    collect_less()

    def watch() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
