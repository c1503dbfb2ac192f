"""Where a sweep's run found its code, files and data, so that it can be resumed from any folder."""

import os
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from pathlib import Path
from typing import Annotated, Self

from pydantic import BaseModel, PlainSerializer, ValidationError

from tune.planning.plan import Plan
from tune.storage import files
from tune.storage.sweep_folder import SweepFolder

_FILE = "whereabouts.json"

Folder = Annotated[Path, PlainSerializer(os.fspath)]


class Whereabouts(BaseModel):
    working: Folder
    beside: Folder | None = None
    """The folder of the sweep file."""
    data: Folder | None = None
    data_in_memory: bool = False
    imports: list[Folder] = []
    """What Python's path had beside Python's own folders."""

    @classmethod
    def of(cls, plan: Plan) -> Self:
        data = plan.make_jobs.data
        on_disk = isinstance(data, str | os.PathLike)
        imports, own = [Path(entry).absolute() for entry in sys.path], (sys.prefix, sys.base_prefix)
        return cls(
            working=Path.cwd(),
            beside=plan.file.lookup.folder,
            data=Path(data).expanduser().absolute() if on_disk and data else None,
            data_in_memory=not on_disk and data is not None,
            imports=[each for each in imports if not any(map(each.is_relative_to, own))],
        )

    @classmethod
    def read(cls, folder: SweepFolder) -> Self | None:
        """None if it is absent or damaged, or if the working folder is not on this machine."""
        with suppress(ValidationError, OSError):
            if (found := cls.model_validate(files.read(folder.path / _FILE))).working.is_dir():
                return found
        return None

    @contextmanager
    def entered(self) -> Iterator[None]:
        before = sys.path.copy()
        sys.path += [str(each) for each in self.imports if str(each) not in before]
        try:
            with chdir(self.working):
                yield
        finally:
            sys.path[:] = before


def record_whereabouts(plan: Plan, folder: SweepFolder) -> None:
    with suppress(FileNotFoundError):  # the working folder has been removed
        folder.write(_FILE, files.encode(Whereabouts.of(plan).model_dump()))
