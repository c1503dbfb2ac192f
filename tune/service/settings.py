"""What the operator has chosen, and so what a submitted sweep may use."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from seqml.cache_folder import cache_folder
from seqml.config.data_options import parse
from seqml.config.keys import flatten
from seqml.data.catalog import PUBLISHED
from seqml.data.download import download_path
from seqml.data.locate import check_root, locate
from seqml.data.sources.synthetic import SYNTHETIC
from seqml.errors import InputError
from seqml.plugins.assets import Lookup
from seqml.plugins.discovery import nearby_code
from seqml.plugins.registry import BUILT_IN, find
from tune.planning.plan import Plan, make_plan
from tune.records.jobs import Launch
from tune.spec.search import TUNE_SEARCHERS, Search
from tune.spec.sweep_file import SweepFile
from tune.storage.store import Store


@dataclass(frozen=True)
class ServiceSettings:
    """The operator's choices. Paths are absolute, and text, since it travels to a job as JSON."""

    out: str
    cache: str
    data: str | None
    methods: str | None
    address: str | None
    wait_for_nodes: bool
    checkpoint_seconds: float

    @classmethod
    def of(
        cls,
        out: Path,
        data: Path | None = None,
        methods: Path | None = None,
        address: str | None = None,
        wait_for_nodes: bool = False,
        checkpoint_seconds: float = 60,
    ) -> Self:
        Launch(None, address, wait_for_nodes, checkpoint_seconds)  # checks them
        data = data and data.expanduser()
        check_root(data)
        data_, methods_ = (str(folder.resolve()) if folder else None for folder in (data, methods))
        cache = str(cache_folder().absolute())
        return cls(str(Store(out).root), cache, data_, methods_, address, wait_for_nodes, checkpoint_seconds)

    @property
    def store(self) -> Store:
        return Store(self.out)

    def plan(self, file: SweepFile, *, download: bool) -> Plan:
        """Plan a sweep in a process that serves no other.

        The process moves to the data folder, where relative paths start.
        """
        os.chdir(self.data or "/")
        os.environ["SEQML_CACHE"] = self.cache
        os.environ.pop("SEQML_DATA", None)
        folders = tuple(Path(folder) for folder in (self.methods, self.data) if folder)
        lookup = Lookup(Path(self.methods) if self.methods else None, within=folders)
        admitted: set[tuple[str, str]] = set()

        def vet(trial: dict[str, Any]) -> None:
            flat = flatten(trial)
            for key in flat.keys() & {*BUILT_IN, "dataset", "domains", "unseen"}:
                for value in flat[key] if isinstance(flat[key], list | tuple) else [flat[key]]:
                    if (
                        isinstance(value, str)
                        and (key, value) != ("unseen", "none")
                        and (key, value) not in admitted
                    ):
                        self._admit_code(key, value) if key in BUILT_IN else self._admit_data(key, value)
                        admitted.add((key, value))

        for variant in file.variants:
            if variant.search:
                self._admit_searcher(variant.search)
        return make_plan(replace(file, lookup=lookup, vet=vet), self.data, download=download)

    def _admit_searcher(self, search: Search) -> None:
        if not search.sampler.startswith(TUNE_SEARCHERS):
            self._admit_code("search.sampler", search.sampler)
        elif not all(isinstance(value, int | float) for value in search.sampler_options.values()):
            # Text could name a file or a database, which the searcher's library would open.
            raise InputError("search.sampler_options: this server gives Ray Tune's searchers numbers only")

    def _admit_code(self, key: str, name: str) -> None:
        if ":" not in name:
            return
        if not self.methods:
            raise InputError(
                f"{key}: this server does not import {name!r:.80}. Its operator can allow the methods in a "
                "folder, with: seqml serve --methods DIR"
            )
        folder = Path(self.methods)  # Its files are read, and none is run.
        code = find(key, name, folder)[1] if key in BUILT_IN else nearby_code(name.partition(":")[0], folder)
        if not (code and all(Path(s.file).is_relative_to(self.methods) for s in code.sources if s.file)):
            raise InputError(f"{key}: {name!r:.80} is not in this server's folder of methods")

    def _admit_data(self, key: str, name: str) -> None:
        name = parse(name)[0]
        if name in SYNTHETIC or (name in PUBLISHED and not self.data):
            return
        if not self.data:
            raise InputError(
                f"{key}: {name!r:.80} is not a known data set, and this server has no data folder. "
                f"It has: {', '.join([*SYNTHETIC, *PUBLISHED])}."
            )
        outside = InputError(f"{key}: {name!r:.80} is outside the server's data folder")
        # By its spelling first, so that the answer tells nothing of what lies outside.
        if (
            name.startswith("~")
            or ".." in Path(name).parts
            or not Path(self.data, name).is_relative_to(self.data)
        ):
            raise outside
        try:
            location = locate(name, Path(self.data))
        except InputError as error:
            raise InputError(f"{key}: {error}") from None
        if name in PUBLISHED and not location.sought:  # The operator put it there under that very name.
            return
        downloads = (
            [download_path(archive) for archive in PUBLISHED[location.known].archives]
            if location.known
            else []
        )
        if not all(path in downloads or path.resolve().is_relative_to(self.data) for path in location.paths):
            raise outside
