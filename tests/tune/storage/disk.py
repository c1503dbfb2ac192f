"""Stores with all kinds of file in them, and the states that a kill can leave them in."""

import itertools
import shutil
from contextlib import contextmanager
from functools import partialmethod
from pathlib import Path

import pytest

from tests.tune.sweeps import DOMAINS, scripted, sweep_of
from tune.storage import files

OWN = """
from pathlib import Path
import seqml

class Mine(seqml.Method):
    class Options(seqml.MethodOptions):
        table: Path
"""


def named(name, trial=DOMAINS, **sections):
    return sweep_of(trial, **sections) | {"name": name}


def with_own(word):
    """A trial with code and a file of its own."""
    Path(f"{word}.py").write_text(f"{OWN}\nWORD = {word!r}\n")
    Path(f"{word}.txt").write_text(word)
    return DOMAINS | {"method": {"name": f"{word}:Mine", "table": f"{word}.txt"}}


def staged(job, status="done"):
    """It writes a stage that all trials of its seed share, and one of its own."""
    names = [f"{job.seed:016x}/2-5e-c0", f"{job.trial_id}/2-5e-c0"]
    for path in (Path("runs/stages", name) for name in names):
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            files.write(path, *files.encode_binary({"trial_id": job.trial_id}, b"state"))
            path.with_suffix(".json").write_bytes(files.encode({}))
    return scripted(job, status=status, stages=names)


def tree(root):
    paths = (path for path in Path(root).rglob("*") if path.name != "gc.lock")
    return {str(path.relative_to(root)): path.is_file() and path.read_bytes() for path in paths}


@contextmanager
def kills(root):
    """Gives copies of `root` as a kill before each change to a file would have left it."""
    copies, numbers = [], itertools.count()

    def change(path, *arguments, real, **options):
        if path.absolute().is_relative_to(root):
            copies.append(root.with_name(f"{root.name}-killed-{next(numbers)}"))
            shutil.copytree(root, copies[-1], copy_function=shutil.copy2)
        return real(path, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        for name in ("unlink", "rmdir", "rename", "replace", "write_bytes"):
            patch.setattr(Path, name, partialmethod(change, real=getattr(Path, name)))
        yield copies
