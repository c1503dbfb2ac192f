"""Where a sweep's last run found its code, files and data, so that it can be repeated from any folder."""

import os
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from pathlib import Path
from typing import Annotated, Self

from pydantic import BaseModel, PlainSerializer, ValidationError

from tune.storage import files
from tune.storage.sweep_folder import LAUNCH_PATHS, SweepFolder

Folder = Annotated[Path, PlainSerializer(os.fspath)]


class LaunchPaths(BaseModel):
    working: Folder
    beside: Folder | None = None
    """The folder of the sweep file."""
    relative_to: Folder | None = None
    """The folder that has the most of the relative paths in the sweep file."""
    data: Folder | None = None
    data_in_memory: bool = False
    imports: list[Folder] = []
    """What Python's path had beside Python's own folders."""
    code: list[str] = []
    """The hashes of the user's code, also of trials that never began."""

    @classmethod
    def read(cls, folder: SweepFolder) -> Self | None:
        """Read the paths, or return None if their file is absent or damaged."""
        with suppress(ValidationError, OSError):
            return cls.model_validate(files.read(folder.path / LAUNCH_PATHS))
        return None

    def write(self, folder: SweepFolder) -> None:
        folder.write(LAUNCH_PATHS, files.encode(self.model_dump()))

    @contextmanager
    def entered(self) -> Iterator[None]:
        before = sys.path.copy()
        sys.path += [str(path) for path in self.imports if str(path) not in before]
        try:
            with chdir(self.working):
                yield
        finally:
            sys.path[:] = before
