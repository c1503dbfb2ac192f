"""Notices each file of code that a user's code runs from the disk, so that none runs unhashed.

Python's audit events report them all, whether they are imported, run by their path or compiled.
"""

import os
import sys
import traceback
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

from seqml.errors import InputError
from seqml.plugins import user_code
from seqml.plugins.assets import checksum
from seqml.plugins.libraries import is_library, is_standard
from seqml.plugins.user_code import UserCode

REUSED = "seqml.reused"
"""Our own event, for a module that is imported again without being run again."""
_EVENTS = {"exec", "import", "ctypes.dlopen", REUSED}


@dataclass(eq=False)
class _Watch:
    files: set[str]
    """The user's, which are watched."""
    path: list[str]
    """Python's path when the watch began."""
    report: Callable[[str], None]


_watches: list[_Watch] = []


@contextmanager
def watching(code: UserCode, report: Callable[[str], None]) -> Iterator[None]:
    """Call `report` with each file, other than a library's, before `code` or such a file runs it."""
    _add_hook()
    _watches.append(watch := _Watch({source.file for source in code.sources}, sys.path.copy(), report))
    try:
        yield
    finally:
        _watches.remove(watch)


@contextmanager
def guarded(code: UserCode, hashed: Collection[Path] = ()) -> Iterator[None]:
    """Make `code` importable, and refuse any other file that it runs but those in `hashed` paths."""
    refusals = []

    def check(file: str) -> None:
        path = Path(file).absolute()
        if any(map(path.is_relative_to, hashed)) or (path.is_file() and checksum(path) in code.checksums):
            return
        refusals.append(
            InputError(
                f"{path} is not in the trial's id, and so cannot run: it was not found when the trial was "
                "planned, or has changed since. Name it in an import statement, or load it at the top of "
                "your file."
            )
        )
        raise refusals[-1]

    with code.importable(), watching(code, check):
        yield
    if refusals:  # The user's code has caught it.
        raise refusals[0]


@cache
def _add_hook() -> None:
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or not _watches:
        return
    if event == "exec":
        file = getattr(arguments[0], "co_filename", None)
    else:  # An import names its file only if that is compiled.
        file = arguments[1] if event == "import" else arguments[0]
    if isinstance(file, str | Path) and not is_library(str(file)) and _exists(Path(file)):
        _notice(str(file), sys._getframe(2 if event == REUSED else 1))


def _notice(file: str, caller: FrameType) -> None:
    callers = [frame.f_code.co_filename for frame, _ in traceback.walk_stack(caller)]
    watch = _watches[-1]
    if callers[0] != user_code.__file__ and _is_users_doing(file, callers, watch):
        watch.report(file)
        watch.files.add(file)


def _exists(path: Path) -> bool:
    """It may lie in a zip archive."""
    return any(map(os.path.isfile, (path, *path.parents)))


def _is_users_doing(file: str, callers: list[str], watch: _Watch) -> bool:
    """A library may import the user's modules by name. Code that it generates or fetches is its own."""
    callers = [caller for caller in callers if not is_standard(caller)]
    first = next((caller for caller in callers if caller in watch.files or not is_library(caller)), None)
    if first not in watch.files:
        return False
    if first == callers[0]:
        return True
    imported = any(user_code.origin(module) == file for module in list(sys.modules.values()))
    brought = any(Path(file).is_relative_to(entry) for entry in sys.path if entry not in watch.path)
    beside = any(Path(file).parent == Path(own).parent for own in watch.files)
    return imported and (beside or not brought)
