"""Records what a sweep's file does not say, and `seqml resume` and the report's command need."""

import os
import sys
from pathlib import Path

from seqml.plugins.assets import paths_in
from seqml.plugins.named import Plugins
from tune.planning.plan import Plan
from tune.storage.launch_paths import LaunchPaths
from tune.storage.store import Store


def record_launch_paths(plan: Plan, store: Store) -> None:
    try:
        working = Path.cwd()
    except FileNotFoundError:  # the working folder has been removed
        return
    configs = [config for cell in plan.cells for config in cell.probes]
    code = {config.code.digest: config.plugins for config in configs if config.code}
    searchers = filter(None, (cell.searcher_code for cell in plan.cells))
    code |= {searcher.digest: Plugins(searcher) for searcher in searchers}
    for plugins in code.values():
        store.save_plugins(plugins)
    data = plan.make_jobs.data
    on_disk = isinstance(data, str | os.PathLike)
    imports, prefixes = [working / entry for entry in sys.path], (sys.prefix, sys.base_prefix)
    LaunchPaths(
        working=working,
        beside=plan.file.lookup.folder,
        relative_to=_root_of_relative_paths(plan, working),
        data=Path(data).expanduser().absolute() if on_disk and data else None,
        data_in_memory=not on_disk and data is not None,
        imports=[path for path in imports if not any(map(path.is_relative_to, prefixes))],
        code=sorted(code),
    ).write(store.sweep(plan.file.name))


def _root_of_relative_paths(plan: Plan, working: Path) -> Path | None:
    paths = {name for cell in plan.cells for name in cell.datasets() if Path(name).exists()}
    for config in (config for cell in plan.cells for config in cell.probes if config.plugins.assets):
        for key, value in config.flat().items():
            paths |= {path for at, path in paths_in(key, value).items() if at in config.plugins.assets}
    relative = [path for path in paths if not path.startswith(("/", "~"))]
    lookup = plan.file.lookup
    roots = lookup.within or [*filter(None, [lookup.folder]), working]
    hits = {root: sum((root / path).exists() for path in relative) for root in roots}
    root = max(hits, key=hits.__getitem__)
    return root if hits[root] else None
