"""What the store has of a plan, and so which jobs are left: the runner's `Agenda`."""

from collections import defaultdict, deque
from typing import Any

from seqml.errors import InputError
from seqml.identity import code_hash
from tune.cells import Cell
from tune.jobs import Job
from tune.plan import Plan
from tune.search.course import Course
from tune.store import FINISHED, Record, Store
from tune.text import count, label


class Stock:
    """Takes each search as far as stored results lead it, and then further as jobs end. It writes nothing."""

    def __init__(self, plan: Plan, store: Store, stale: str | None) -> None:
        self.plan = plan
        self.results: dict[str, Record] = {}
        """By trial id: the stored results that will do, and those of this run."""
        self.stale = 0
        """How many of the trials were finished by other code."""
        self.wanted = 0
        """How many have had to run so far."""
        self.revision = 0
        """Rises whenever the manifest gains trials."""
        self._store = store
        self._policy = stale
        self._asked: dict[str, tuple[Cell, dict[str, Any]]] = {}
        self._ready: list[Job] = []
        self._waiting: defaultdict[str, list[Course]] = defaultdict(list)
        for job, cell in plan.fixed():
            self._ask(job, cell, {})
        earlier = store.sweep(plan.file.name).searches() if any(cell.search for cell in plan.cells) else {}
        self.courses = {
            number: Course(cell, cell.search, plan.make_jobs, earlier)
            for number, cell in enumerate(plan.cells)
            if cell.search and plan.has_data(cell)
        }
        self._later = sum(course.later() for course in self.courses.values())
        self._advance(list(self.courses.values()))

    def release(self) -> list[Job]:
        jobs, self._ready = self._ready, []
        return jobs

    def later(self) -> int:
        return self._later

    def ended(self, job: Job, record: Record) -> None:
        self.results[job.trial_id] = record
        self._advance(self._waiting.pop(job.trial_id, []))
        self.refuse_stale()

    def refuse_stale(self) -> None:
        if self.stale and self._policy is None:
            raise InputError(
                f"The store has {count(self.stale, 'trial')} of this sweep from other seqml code. Add "
                "--stale reuse to use them, or --stale rerun to compute them again (the old ones are kept)."
            )

    def known(self) -> int:
        """How many distinct trials the sweep has asked for so far."""
        return len(self._asked)

    def name(self, job: Job) -> str:
        cell, values = self._asked[job.trial_id]
        flat = job.config.flat() if values else {}
        point = label(None, {key: flat.get(key) for key in values})
        return " ".join(filter(None, [str(cell), point, f"seed={job.seed}"]))

    def manifest(self) -> dict[str, Any]:
        manifest = self.plan.manifest()
        for number, course in self.courses.items():
            manifest["cells"][number] |= course.manifest()
        return manifest

    def _advance(self, courses: list[Course]) -> None:
        queue = deque(courses)
        while queue:
            course = queue.popleft()
            before = course.later()
            new = course.advance(self.results)
            self._later += course.later() - before
            for job, point in new:
                self._ask(job, course.cell, point.values)
                if job.trial_id not in self.results:
                    self._waiting[job.trial_id].append(course)
            if new:
                self.revision += 1
                queue.append(course)

    def _ask(self, job: Job, cell: Cell, values: dict[str, Any]) -> None:
        if job.trial_id in self._asked:
            return
        self._asked[job.trial_id] = cell, values
        record = self._store.result(job.trial_id)
        if record and record["status"] in FINISHED:
            stale = record["provenance"].get("code") != code_hash()
            self.stale += stale
            if not (stale and self._policy == "rerun"):
                self.results[job.trial_id] = record
                return
        self.wanted += 1
        self._ready.append(job)
