"""The commands that tidy or share a store: `seqml gc`, `remove` and `export`."""

import shlex
import sys
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from seqml.errors import InputError
from tune.cli.options import DEFAULT_OUT, Out
from tune.cli.signals import interruptible
from tune.records.wording import count, printable

if TYPE_CHECKING:
    from tune.storage.collection import Garbage
    from tune.storage.versions import Version

MOST_NAMED = 5


class KeepChoice(StrEnum):
    stages = "stages"
    final = "final"
    none = "none"


Sweep = Annotated[str, typer.Argument(help="A stored sweep, or NAME@N for an earlier version of one.")]


def gc(
    yes: Annotated[bool, typer.Option("--yes", help="Remove it, for good.")] = False, out: Out = DEFAULT_OUT
) -> None:
    """Show what no sweep reports or keeps, by kind and size, and with --yes remove it."""
    with interruptible("Interrupted. Every sweep is whole: run the same command to go on."):
        from tune.storage.collection import collect
        from tune.storage.store import Store

        for line in _describe(collect(Store(out), remove=yes, waiting=_waiting), yes):
            print(printable(line))


def remove(name: Sweep, out: Out = DEFAULT_OUT) -> None:
    """Forget a sweep. Nothing is deleted until `seqml gc --yes`."""
    with interruptible("Interrupted."):
        from tune.storage.collection import forget
        from tune.storage.store import Store
        from tune.storage.versions import find_version, versions

        version = find_version(Store(out), name)
        _refuse_submitted(version)
        earlier = len(versions(version.store, version.sweep)) - 1 if version.number is None else 0
        aside = forget(version, _waiting)
    along = f", with {count(earlier, 'earlier version')}" if earlier else ""
    print(printable(f"Removed {name}{along}. `seqml gc --yes` deletes it, and what no other sweep reports."))
    print("Until then, to undo this:", printable(shlex.join(["mv", str(aside), str(version.folder.path)])))


def export(
    names: Annotated[
        list[str], typer.Argument(metavar="NAME...", help="Stored sweeps, or versions as NAME@N.")
    ],
    target: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    keep: Annotated[KeepChoice, typer.Option(help="Which of the kept weights go along.")] = KeepChoice.stages,
    out: Out = DEFAULT_OUT,
) -> None:
    """Write a store that has these sweeps alone and runs anywhere, for a co-author or a paper."""
    with interruptible("Interrupted."):
        from tune.analysis.sweep_results import read_results
        from tune.render.exports import write_csv_files
        from tune.render.readme import readme, trial_counts
        from tune.storage import files
        from tune.storage.export import export, naming_this_machine
        from tune.storage.store import Store
        from tune.storage.versions import find_version

        versions, new = [find_version(Store(out), name) for name in dict.fromkeys(names)], Store(target)
        export(versions, new.root, keep.value)
        sweeps = [read_results(new, version.sweep) for version in versions]
        for version, sweep in zip(versions, sweeps, strict=True):
            write_csv_files(sweep)
            print(printable(f"Exported {version.name} to {new.root}: {trial_counts(sweep)}"))
        with files.writing(new.root):
            files.write(new.root / "README.md", readme(sweeps).encode())
        if naming := [str(path) for path in naming_this_machine(versions, new.root)]:
            print(printable(f"These files still name your folders: {_first_names(naming)}."))
            print(
                "A trial's id holds your code, files and `str` options as written, so they stay as they are."
            )


def _waiting() -> None:
    print("Waiting for a sweep that is starting, or for another seqml gc", file=sys.stderr)


def _refuse_submitted(version: "Version") -> None:
    """Refuse a sweep that the service is running.

    The service counts a sweep as running before and between its jobs too, when nobody holds its lock.
    """
    from tune.service.submission_file import Submission
    from tune.storage import files

    if (submission := Submission.read(version.folder)) and submission.active:
        if (lock := files.try_lock(version.store.root / "service")) is None:
            raise InputError(f"The service is running the sweep {version.name!r}. Stop it with `seqml stop`.")
        lock.release()


def _describe(garbage: "Garbage", removed: bool) -> Iterator[str]:
    from rich.filesize import decimal

    sizes = {kind: by_key for kind, by_key in garbage.sizes.items() if kind != "locks"}
    for kind, by_key in sorted(sizes.items(), key=lambda item: -item[1].total()):
        yield f"{kind:14} {len(by_key):7,} {decimal(by_key.total()):>10}"
    total = decimal(sum(by_key.total() for by_key in sizes.values()))
    if not sizes:
        yield "There is nothing to remove."
    else:
        yield f"Removed {total}." if removed else f"No sweep needs these {total}. Add --yes to remove them."
    if garbage.earlier:
        names = _first_names([name for name, _ in garbage.earlier.most_common()])
        yield f"Another {decimal(garbage.earlier.total())} is kept only for earlier versions ({names})."
        yield "`seqml remove NAME@N` forgets one."
    if garbage.links:
        yield f"Links are not followed: {_first_names(garbage.links)}"


def _first_names(names: list[str]) -> str:
    more = len(names) - MOST_NAMED
    return ", ".join(names[:MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")
