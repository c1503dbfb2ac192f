"""Records where a sweep found its data, files and code, which its sweep file does not say."""

from pathlib import Path

from seqml.assets import paths_in
from tune.planning.plan import Plan
from tune.storage import files
from tune.storage.store import Store
from tune.storage.sweep_folder import PLACES


def record_places(plan: Plan, store: Store) -> None:
    """The report's command repeats the sweep from these, even if some of its trials never began."""
    configs = [config for cell in plan.cells for config in cell.probes]
    code = {config.code.digest: config.supplied for config in configs if config.code}
    for supplied in code.values():
        store.save_supplied(supplied)
    paths = {name for cell in plan.cells for name in cell.datasets()}
    paths = {name for name in paths if Path(name).exists()}
    for config in (config for config in configs if config.supplied.assets):
        for key, value in config.flat().items():
            paths |= {path for at, path in paths_in(key, value).items() if at in config.supplied.assets}
    relative = [path for path in paths if not path.startswith(("/", "~"))]
    lookup, data = plan.file.lookup, plan.make_jobs.data
    roots = lookup.within or [*filter(None, [lookup.folder]), Path.cwd()]
    found = {root: sum((root / path).exists() for path in relative) for root in roots}
    folder = max(found, key=found.__getitem__)
    places = {
        "folder": str(folder) if found[folder] else None,
        "data": str(Path(data).expanduser().absolute()) if data and isinstance(data, str | Path) else None,
        "code": sorted(code),
    }
    store.sweep(plan.file.name).write(PLACES, files.encode(places))
