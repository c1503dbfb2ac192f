"""A Ray Tune `Searcher` as a cell's sampler. It runs in a child process, which all a sweep's cells share.

Importing Ray changes a process's environment, path and hooks, and fixes settings that a local Ray needs
in order to stay on loopback. So planning a sweep must not import it.
"""

import os
import subprocess
import sys
import weakref
from collections.abc import Iterator, Sequence
from functools import cached_property
from multiprocessing.connection import Connection, Pipe
from typing import Any

from seqml.errors import InputError
from seqml.plugins.assets import Lookup
from seqml.plugins.user_code import UserCode
from tune.records.import_path import import_path
from tune.search.scores import Score
from tune.spec.search import Search
from tune.spec.space import Values


class SearcherProcess:
    """The searchers' process.

    It starts when it is first asked, and ends when this object is dropped or this process ends.
    """

    @cached_property
    def _connection(self) -> Connection:
        ours, theirs = Pipe()
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", "tune.search.searchers", str(theirs.fileno())],
                env=os.environ | {"PYTHONPATH": import_path(), "PYTHONHASHSEED": "0"},
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=2,  # what a searcher prints is no part of a command's output
                start_new_session=True,  # Ctrl-C goes to the sweep alone
            )
        weakref.finalize(self, _end, process)
        return ours

    def ask(self, *request: Any) -> Values | None:
        try:
            self._connection.send(request)
            answer: Values | InputError | None = self._connection.recv()
        except (EOFError, OSError):
            raise InputError("search.sampler: the searcher's process crashed or was killed.") from None
        if isinstance(answer, InputError):
            raise answer
        return answer


def _end(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.wait()


class TuneSampler:
    def __init__(self, search: Search, code: UserCode | None, lookup: Lookup) -> None:
        # The sweep holds it weakly, so that it ends with the last of these samplers.
        shared: weakref.WeakValueDictionary[str, SearcherProcess] = lookup.once(weakref.WeakValueDictionary)
        self._process = shared.setdefault("searchers", SearcherProcess())
        self._searcher = os.urandom(16), search, code

    def draws(self, points: Sequence[Values], scores: Sequence[Score | None]) -> Iterator[Values]:
        """Yield the searcher's candidates for the point that follows `points`."""
        while values := self._process.ask(*self._searcher, points, scores):
            yield values
