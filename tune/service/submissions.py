"""Takes submissions and stop orders, and knows each sweep's status."""

import logging
import threading
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from seqml.config.fields import choices
from seqml.errors import InputError
from tune.monitoring.heartbeat import HEARTBEAT, read_heartbeat
from tune.monitoring.status_reader import StatusReader, read_statuses, version
from tune.records.manifest import check_name
from tune.records.status import ACTIVE, Counts, Receipt, Status
from tune.service.settings import ServiceSettings
from tune.service.submission_file import LOG, SUBMISSION, Submission, last_begun
from tune.service.validation import Checked
from tune.storage.cancelled import cancel_cell, resume_cells
from tune.storage.sweep_folder import CANCELLED, MANIFEST
from tune.storage.versions import Version, find_version

FRESH_SECONDS = {True: 0.5, False: 5.0}
"""How long a status is reused: that of a running sweep, and of one whose trials only others can change."""
COUNTING_SHARE = 0.05
"""A large sweep's is reused for longer, so that counting takes no more than this share of the time."""

log = logging.getLogger("seqml")


class Missing(InputError):
    """There is no such sweep."""


class Conflict(InputError):
    """The sweep's state does not allow it."""


@dataclass
class Watch:
    reader: StatusReader
    lock: threading.Lock = field(default_factory=threading.Lock)
    status: Status | None = None
    stamp: object = None
    expires: float = 0.0


class Submissions:
    def __init__(self, settings: ServiceSettings) -> None:
        self.settings, self.store = settings, settings.store
        self.news = threading.Event()
        """Set when a submission needs the supervisor."""
        self._lock = threading.Lock()
        self._watches: dict[Path, Watch] = {}
        self._submissions: dict[str, Submission] = {}
        for path in self.store.root.glob(f"sweeps/[!.]*/{SUBMISSION}"):
            if submission := Submission.read(self.store.sweep(path.parent.name)):
                self._submissions[path.parent.name] = submission
            else:
                log.warning("%s is damaged: submit that sweep again if it is not finished.", path)

    def names(self) -> list[str]:
        return sorted({*self.store.names(), *filter(self._submission, self._submissions.copy())})

    def version(self, name: str) -> Version:
        """Return the sweep of this name, or the earlier version NAME@N."""
        try:
            check_name(name)
            return Version(self.store, name) if self._submission(name) else find_version(self.store, name)
        except InputError as error:
            raise Missing(str(error)) from None

    def active(self) -> list[tuple[str, Submission]]:
        return [
            (name, submission) for name, submission in self._submissions.copy().items() if submission.active
        ]

    def would_replace(self, checked: Checked) -> bool:
        """Return whether another sweep has its name. Raise Conflict if that cannot give way now."""
        return not self._is_running(checked) and checked.differs and checked.name in self.names()

    def _is_running(self, checked: Checked) -> bool:
        """Return whether this very sweep is running. Raise Conflict if its name is busy otherwise."""
        name, old = checked.name, self._submission(checked.name)
        if (old and old.stage == "stopping") or (not old and name in dict(self.active())):
            raise Conflict(f"The sweep {name!r} is stopping. Submit it again when it has stopped.")
        if old and old.active:
            if old.document == checked.document:
                return True
            raise Conflict(
                f"Another sweep is running under the name {name!r}. Stop it first, or give this one "
                "another name."
            )
        if read_heartbeat(self.store.sweep(name)) is not None:
            raise Conflict(f"The sweep {name!r} is running outside the service. Wait, or use another name.")
        return False

    def submit(self, checked: Checked, stale: str | None, gpus: float | None) -> Receipt:
        name, folder = checked.name, self.store.sweep(checked.name)
        with self._lock:
            old = self._submission(name)
            same = old is not None and old.document == checked.document and not checked.differs
            idle = same and checked.stored and not checked.document.get("log_to")  # a tracker may lack some
            started = not (self._is_running(checked) or (idle and self.status(name).state == "finished"))
            if started:
                if not checked.differs:  # or else its job does, once it has kept the earlier version
                    resume_cells(folder)
                offset = (folder.path / LOG).stat().st_size if (folder.path / LOG).exists() else 0
                replaces = last_begun(folder) if checked.differs else None
                self._put(
                    name,
                    Submission(
                        checked.document, checked.trials, stale, gpus, log_offset=offset, replaces=replaces
                    ),
                )
            offset = self._submissions[name].log_offset
        return Receipt(**dict(self.status(name)), started=started, log_offset=offset)

    def resume_in_place(self, name: str) -> Receipt | None:
        """Resume a running sweep's cancelled cells, and leave a finished one.

        Return None if it needs a job.
        """
        with self._lock:
            status, submission = self.status(name), self._submission(name)
            if status.stoppable:
                assert submission
                resume_cells(self.store.sweep(name))
                self._put(name, replace(submission, resumed=submission.resumed or bool(status.cancelled)))
            elif status.resumable or status.state != "finished":
                return None
        offset = submission.log_offset if submission else 0
        return Receipt(**dict(self.status(name)), started=False, log_offset=offset)

    def stale_choice(self, name: str) -> str | None:
        submission = self._submission(name)
        return submission.stale if submission else None

    def cancel(self, name: str, cell: int) -> Status:
        with self._lock:
            status = self.status(name)
            if status.state == "running" and not status.stoppable:
                raise Conflict(f"The sweep {name!r} was started outside the service. Cancel its cell there.")
            if not status.stoppable:
                raise Conflict(f"The sweep {name!r} is not running, so it has no cell to cancel.")
            if not self.revision(name):
                raise Conflict(f"The sweep {name!r} has not begun. Cancel its cell when it has.")
            cancel_cell(self.store.sweep(name), cell)
        return self.status(name)

    def stop(self, name: str) -> Status:
        running = self.status(name).state == "running"
        with self._lock:
            submission = self._submission(name)
            if submission and submission.active:
                self._put(name, replace(submission, stage="stopping"))
            elif running and read_heartbeat(self.store.sweep(name)) is not None:
                raise Conflict(f"The sweep {name!r} was started outside the service. Stop it there.")
        return self.status(name)

    def amend(self, name: str, seen: Submission, **changes: Any) -> bool:
        """Change the submission, unless a request has changed it since it was seen."""
        with self._lock:
            if current := self._submission(name) is seen:
                self._put(name, replace(seen, changed=time.time(), **changes))
        return current

    def is_removed(self, name: str) -> bool:
        """Return whether its submission has been deleted from the store, as with the sweep's folder."""
        return not (self.store.sweep(name).path / SUBMISSION).exists()

    def forget(self, name: str) -> None:
        """Forget a removed sweep, once it has no job."""
        with self._lock:
            if self.is_removed(name):
                self._submissions.pop(name, None)

    def status(self, name: str) -> Status:
        """Return the status.

        The submission is read first: once that says ended, the files that are then read are the final ones.
        """
        submission = self._submission(name)
        status = self._status(name, submission)
        stoppable = submission is not None and submission.stage == "wanted"
        idle = status.state not in ACTIVE
        resumable = status.state in ("stopped", "failed") or (bool(status.cancelled) and (stoppable or idle))
        resumable &= self.version(name).number is None
        return status.model_copy(update={"stoppable": stoppable, "resumable": resumable})

    def is_wrapping_up(self, name: str, submission: Submission) -> bool:
        """Return whether its job has written the tables. Between that and its end, a job draws the report."""
        return self._written(name, "trials.csv") > submission.changed

    def statuses(self) -> list[Status]:
        statuses, names = read_statuses(self.names(), self.status), set(self.names())
        return [status for status in statuses if status.name in names]  # one may have been removed meanwhile

    def revision(self, name: str) -> int:
        """Return a number that rises whenever the sweep's tables would change.

        It is 0 until the sweep has begun.
        """
        self.status(name)
        if (submission := self._submission(name)) and submission.is_ahead_of(self.store.sweep(name)):
            return 0
        return self._watches[self.version(name).folder.path].reader.revision

    def _status(self, name: str, submission: Submission | None) -> Status:
        status = self._counted(name, submission)
        if submission is None:
            return status
        if submission.active:
            begun = status.state == "running" or self.is_wrapping_up(name, submission)
            state = "stopping" if submission.stage == "stopping" else "running" if begun else "starting"
            return status.model_copy(update={"state": state})
        if status.state == "running" or self._written(name, "trials.csv") > submission.changed:
            return status  # `seqml sweep` has run it since
        if submission.error or submission.stage == "stopped":
            return status.model_copy(
                update={"state": "failed" if submission.error else "stopped", "error": submission.error}
            )
        return status.model_copy(update={"state": "failed"}) if status.counts.failed else status

    def _submission(self, name: str) -> Submission | None:
        submission = self._submissions.get(name)
        return None if submission is None or self.is_removed(name) else submission

    def _put(self, name: str, submission: Submission) -> None:
        submission.write(self.store.sweep(name))
        self._submissions[name] = submission
        self.news.set()

    def _written(self, name: str, file: str) -> float:
        return (version(self.store.sweep(name).path / file) or [0])[0] / 1e9

    def _counted(self, name: str, submission: Submission | None) -> Status:
        folder = self.version(name).folder
        manifest = version(folder.path / MANIFEST)
        if not (manifest or submission):
            raise Missing(
                f"There is no sweep {name!r} on this server. {choices(name, set(self.names()) - {name})}"
            )
        if submission and submission.is_ahead_of(folder):
            counts = Counts(pending=submission.trials)
            return Status(name=name, state="stopped", counts=counts, total=submission.trials, fraction=0)
        watch = self._watches.setdefault(folder.path, Watch(StatusReader(self.store, name)))
        with watch.lock:
            running = (folder.path / HEARTBEAT).exists()
            versions = [version(folder.path / file) for file in ("trials.csv", CANCELLED)]
            stamp = submission and submission.stage, running or manifest, versions
            if watch.status is None or stamp != watch.stamp or time.monotonic() > watch.expires:
                began = time.monotonic()
                watch.status, watch.stamp = watch.reader.status(), stamp
                cost = time.monotonic() - began
                watch.expires = began + max(FRESH_SECONDS[running], min(cost / COUNTING_SHARE, 10))
            return watch.status
