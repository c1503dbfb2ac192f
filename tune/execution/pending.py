"""What the store has of a plan, and so which jobs are left."""

import uuid
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from seqml.errors import InputError
from tune.analysis.cell_results import data_names
from tune.execution.reuse import LookupResult, Requirements, look_up
from tune.planning.cells import Cell
from tune.planning.plan import Plan
from tune.records.jobs import Job
from tune.records.manifest import Manifest, TrialEntry
from tune.records.results import StoredResult
from tune.records.wording import count, label
from tune.search.group_search import GroupSearch
from tune.storage.store import Store
from tune.storage.sweep_folder import MANIFEST, Damaged

MOST_REASONS = 10
STALE_ADVICE = (
    "Add --stale reuse to use them, or --stale rerun to compute them again (the old ones are kept)."
)


class Pending:
    """The jobs that a plan has left.

    It takes each search as far as stored results lead it, and then further as jobs end. It writes nothing.
    """

    def __init__(self, plan: Plan, store: Store, stale: str | None, fresh: bool = False) -> None:
        if stale not in (None, "reuse", "rerun"):
            raise InputError(f"stale must be 'reuse' or 'rerun', not {stale!r}")
        self.plan = plan
        self.earlier: Manifest | None = None
        """What the sweep's last run left."""
        if (store.sweep(plan.file.name).path / MANIFEST).exists():
            with suppress(Damaged):
                self.earlier = store.manifest(plan.file.name)
        self.fresh = uuid.uuid4().hex if fresh else None
        """The mark of the fresh run that this one begins or goes on with."""
        if self.earlier and not fresh:
            self.fresh = self.earlier.fresh
        self.results: dict[str, StoredResult] = {}
        """By trial id: the stored results that will do, and those of this run."""
        self.jobs: dict[str, Job] = {}
        """By trial id: all that the sweep has asked for so far."""
        self.stale = 0
        """How many of those other code made."""
        self.wanted = 0
        """How many trials have had to run so far."""
        self.revision = 0
        """Rises whenever the manifest gains trials."""
        self.replaces = fresh
        """Whether a finished result that the sweep has reported gives way to another."""
        self.cancelled: frozenset[int] = frozenset()
        """The numbers of the cells whose trials are not to run."""
        self.reserve: Callable[[Job], None] = lambda job: None
        """Told of a further trial before the store is asked for it."""
        self._store = store
        self._numbers = {id(cell): number for number, cell in enumerate(plan.cells)}
        self._requesters: defaultdict[str, list[int]] = defaultdict(list)
        self._deferred: list[Job] = []
        self._policy = stale
        trusted = None if fresh else self.earlier
        self._resumes_fresh = bool(trusted and trusted.fresh)
        self._needs = Requirements(
            self.fresh, plan.file.keep != "none", bool(trusted and trusted.keep != "none")
        )
        self._without_weights = 0
        self._pins = dict(trusted.results) if trusted else {}
        self._new_pins: dict[str, str] = {}
        self._reasons: Counter[str] = Counter()
        self._asked: dict[str, tuple[Cell, dict[str, Any]]] = {}
        self._ready: list[Job] = []
        self._waiting: defaultdict[str, list[GroupSearch]] = defaultdict(list)
        for job, cell in plan.fixed():
            self._ask(job, cell, {})
        cells = trusted.cells if trusted else []
        recorded = {cell.search.id: cell.search for cell in cells if cell.search}
        self.searches: dict[int, GroupSearch] = {}
        """By the cell's number. The cells of a group have the same."""
        for number, cell in enumerate(plan.cells):
            if number not in self.searches and cell.search and plan.has_data(cell):
                group = {n: plan.cells[n] for n in cell.group}
                search = GroupSearch(group, cell.search, plan.make_jobs, recorded)
                self.searches |= dict.fromkeys(group, search)
        self._later = sum(search.later() for search in self.searches.values())
        self._advance(self._searches_of(self.searches))
        self.new_pins()

    def release(self) -> list[Job]:
        """Return the jobs that can run now and were not released before."""
        jobs, self._ready = self._deferred + self._ready, []
        self._deferred = [job for job in jobs if not self.needs(job)]
        return [job for job in jobs if self.needs(job)]

    def needs(self, job: Job) -> bool:
        """Return whether a cell that is not cancelled has asked for it."""
        return not self.cancelled.issuperset(self._requesters[job.trial_id])

    def defer(self, jobs: Iterable[Job]) -> None:
        """Defer released jobs that will not end. Each is released again when a cell needs it."""
        self._deferred += jobs

    def cancel(self, cells: frozenset[int]) -> None:
        """Cancel these cells and no others: a search that is no longer among them goes on."""
        resumed, self.cancelled = self.cancelled - cells, cells
        self._advance(self._searches_of(resumed))

    def later(self) -> int:
        """Return at most how many more will be released. It is 0 once every released job has ended."""
        stopped = self._searches_of(self.cancelled)
        return self._later - sum(search.later() * len(search.cells) for search in stopped)

    def look_up_again(self, job: Job) -> LookupResult:
        """Look the job up again, since another sweep may have run it meanwhile."""
        return look_up(
            self._store.trial(job.trial_id), job, None, self._needs, accept_stale=self._policy == "reuse"
        )

    def ended(self, job: Job, result: StoredResult) -> None:
        self._use(result)
        self._advance(self._waiting.pop(job.trial_id, []))

    def new_pins(self) -> dict[str, str]:
        """Return the pins since the last call."""
        pins, self._new_pins = self._new_pins, {}
        return pins

    def staleness(self, advice: str = STALE_ADVICE) -> str | None:
        """Return what the user has to decide, if anything."""
        if not self.stale or self._policy:
            return None
        reasons = [f"  {count(n, 'trial')}: {why}" for why, n in self._reasons.most_common(MOST_REASONS)]
        found = f"The store has {count(self.stale, 'trial')} of this sweep from other seqml code."
        return "\n".join([f"{found} {advice}", *reasons])

    def notes(self) -> Iterator[str]:
        """Yield what the user should know before anything runs."""
        yield from self._data_notes()
        if self._resumes_fresh:
            yield "This goes on with an unfinished run with --fresh, and uses nothing stored before that"
        if self._without_weights:
            yield (
                f"The store has {count(self._without_weights, 'trial')} of this sweep without weights. "
                "They are computed again, unless the sweep has `keep: none`"
            )

    def _data_notes(self) -> Iterator[str]:
        """Yield what is amiss with the data, and which of it is no longer what the sweep last ran on."""
        yield from (
            f"{name}: {caution}" for name, entry in self.plan.data().items() for caution in entry.cautions
        )
        before: dict[tuple[str, Any], str] = {}
        for cell in self.earlier.cells if self.earlier and self.wanted else ():
            keys = [
                (name, cell.settings.get("image_size")) for name in dict.fromkeys(data_names(cell.settings))
            ]
            pinned = next((trial.trial_id for trial in cell.trials if trial.trial_id in self._pins), None)
            if pinned and not before.keys() >= {*keys}:
                origin = self._store.trial(pinned).reported(self._pins[pinned]).origin
                before |= zip(keys, origin.fingerprints, strict=False)
        for (name, size), dataset in self.plan.make_jobs.loaded.items():
            key = name, (size if dataset.kind == "images" else None)
            if before.get(key, dataset.fingerprint) != dataset.fingerprint:
                yield (
                    f"{name}: its {dataset.kind} or its split are not those that this sweep last ran on. "
                    f"It now has {dataset.describe_split()}. "
                    "Its trials run anew, and its tables move to history/"
                )

    def refuse_stale(self) -> None:
        if question := self.staleness():
            raise InputError(question)

    def total(self) -> int:
        return self.wanted - len(self._deferred) + self.later()

    def headline(self, seeds: str = "", unchecked: int = 0) -> str:
        """Return a line that counts the cells and trials.

        `unchecked` counts the trials of cells that lack their data.
        """
        bound = "up to " if self._later else ""
        parts = [
            count(len(self.plan.cells), "cell"),
            seeds,
            bound + count(self.known() + self._later + unchecked, "trial"),
            f"{len(self.results):,} stored",
            f"{bound}{self.total() + unchecked:,} to run",
        ]
        return f"{self.plan.file.name}: {', '.join(filter(None, parts))}"

    def known(self) -> int:
        """Return how many distinct trials the sweep has asked for so far."""
        return len(self._asked)

    def name(self, job: Job) -> str:
        cell, values = self._asked[job.trial_id]
        flat = job.config.flat() if values else {}
        point = label(None, {key: flat.get(key) for key in values})
        return " ".join(filter(None, [str(cell), point, f"seed={job.seed}"]))

    def manifest(self) -> Manifest:
        """Build the manifest.

        A trial that is to run again keeps its pin until it has, and so does a point that is ahead.
        """
        plan, file = self.plan, self.plan.file
        cells = [
            self.searches[number].entry(number)
            if number in self.searches
            else cell.entry([TrialEntry(seed=job.seed, trial_id=job.trial_id) for job in jobs])
            for number, (cell, jobs) in enumerate(zip(plan.cells, plan.trials, strict=True))
        ]
        kept = {
            trial_id: pin for trial_id, pin in self._pins.items() if trial_id in self._asked or self._later
        }
        pins = kept | {trial_id: result.checksum for trial_id, result in self.results.items()}
        manifest = Manifest(
            name=file.name,
            varied=plan.varied,
            baseline=file.baseline,
            primary=plan.primary,
            margin=file.margin,
            cells=cells,
            data=plan.data(),
            keep=file.keep,
            results=dict(sorted(pins.items())),
        )
        if file.names:
            manifest.names = file.names
        finished = sum(result.status != "failed" for result in self.results.values())
        if self.fresh and (self._later or finished < self.known()):
            manifest.fresh = self.fresh
        return manifest

    def _searches_of(self, cells: Iterable[int]) -> list[GroupSearch]:
        return list(dict.fromkeys(self.searches[n] for n in sorted(cells) if n in self.searches))

    def _advance(self, searches: list[GroupSearch]) -> None:
        queue = deque(searches)
        while queue:
            search = queue.popleft()
            if not self.cancelled.isdisjoint(search.cells):
                continue
            before = search.later()
            new = search.advance(self.results)
            self._later += (search.later() - before) * len(search.cells)
            for job, cell, values in new:
                self._ask(job, cell, values)
                if job.trial_id not in self.results:
                    self._waiting[job.trial_id].append(search)
            if new:
                self.revision += 1
                queue.append(search)

    def _ask(self, job: Job, cell: Cell, values: dict[str, Any]) -> None:
        self._requesters[job.trial_id].append(self._numbers[id(cell)])
        if job.trial_id in self._asked:
            return
        self._asked[job.trial_id] = cell, values
        self.jobs[job.trial_id] = job
        self.reserve(job)
        folder, pin = self._store.trial(job.trial_id), self._pins.get(job.trial_id)
        lookup = look_up(folder, job, pin, self._needs, accept_stale=self._policy != "rerun")
        if pin and not (lookup.result and lookup.result.checksum == pin):
            self.replaces |= folder.reported(pin).status != "failed"
        if lookup.result:
            self.stale += bool(lookup.stale)
            self._reasons.update(lookup.stale)
            self._use(lookup.result)
        else:
            if lookup.lacks_weights:
                self._without_weights += 1
                self._pins.pop(job.trial_id, None)  # or the next run would take its weights for deleted
            self.wanted += 1
            self._ready.append(job)

    def _use(self, result: StoredResult) -> None:
        self.results[result.trial_id] = result
        self._new_pins[result.trial_id] = result.checksum
