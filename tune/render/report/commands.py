"""The commands that a report prints. Each works as typed into a POSIX shell, in any folder."""

import os
import shlex
from collections.abc import Iterable
from pathlib import Path

from tune.analysis.sweep_results import SweepResults
from tune.storage.launch_paths import LaunchPaths


def table_command(sweep: SweepResults, *options: str) -> str:
    names = [source.name for source in sweep.sources]
    rest = [*options, "--format", "md", "--out", str(sweep.store.root)]
    dashed = any(name.startswith("-") for name in names)
    return _line("seqml", "table", *([*rest, "--", *names] if dashed else [*names, *rest]))


def repeat_command(sweep: SweepResults, code: Iterable[str]) -> str:
    """Return the command that repeats the sweep.

    `code` has the hashes of the user's code in its results. The store's copies run only when named.
    """
    store, paths = sweep.store, LaunchPaths.read(sweep.folder) or LaunchPaths(working=Path())
    data = ["--data", str(paths.data)] if paths.data else []
    line = _line("seqml", "sweep", str(sweep.folder.path / "sweep.yaml"), "--out", str(store.root), *data)
    folder = paths.relative_to
    if hashes := sorted({*code, *paths.code}):
        # The working folder is searched before Python's path, and the store's holds no module.
        path = ":".join(str(store.methods / digest) if folder else digest for digest in hashes)
        folder = folder or store.methods
        line = f'PYTHONPATH={_line(path)}"${{PYTHONPATH:+:$PYTHONPATH}}" {line}'
    return f"({_line('cd', str(folder))} && {line})" if folder else line


def _line(*words: str) -> str:
    return " ".join(shlex.quote(word) if word.isprintable() else _escape(word) for word in words)


def _escape(word: str) -> str:
    """Escape every byte: a page cannot hold a control character, or a byte that is not UTF-8."""
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(word)) + "'"
