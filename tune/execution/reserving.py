"""Which paths of the store a sweep reserves, so that `seqml gc` leaves them."""

from collections.abc import Iterable, Iterator

from tune.execution.pending import Pending
from tune.records.jobs import Job
from tune.storage.reservations import reserve, reserve_only
from tune.storage.stage_files import StageFiles
from tune.storage.store import Store
from tune.storage.sweep_folder import SweepFolder


def reserve_from_now(pending: Pending, store: Store, folder: SweepFolder) -> None:
    """Reserve the paths of every job, now and later.

    The caller has held the store's lock since `pending` began to look at results.
    """
    reserve_only(folder, _paths(pending, store, pending.jobs.values()))
    pending.reserve = lambda job: reserve(store, folder, _paths(pending, store, [job]))


def reserve_what_is_left(pending: Pending, store: Store, folder: SweepFolder) -> None:
    """Keep only the unfinished jobs reserved, once the manifest is written.

    A search that is not over may go on from any of its trials.
    """
    searching = any(search.later() for search in pending.searches.values())
    finished = {result.trial_id for result in pending.results.values() if result.status != "failed"}
    left = [job for job in pending.jobs.values() if job.trial_id not in finished]
    if not searching:
        reserve_only(folder, _paths(pending, store, left))


def _paths(pending: Pending, store: Store, jobs: Iterable[Job]) -> Iterator[str]:
    """Yield the paths to reserve.

    A reserved trial keeps all that its stored results name, so only the others need more.
    """
    for job in jobs:
        yield f"trials/{job.trial_id}"
        if (result := pending.results.get(job.trial_id)) is None or result.status == "failed":
            plugins = job.config.plugins
            yield from (f"methods/{code.digest}" for code in [plugins.code] if code)
            yield from (f"files/{asset.digest}" for asset in plugins.assets.values())
            folders = StageFiles(store).folders(job.config, job.seed, job.datasets)
            yield from (f"stages/{name}" for name in folders)
