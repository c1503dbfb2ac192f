"""The service's record of a submitted sweep, which lies in the sweep's folder."""

import time
import uuid
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal, Self

from seqml.errors import InputError
from tune.monitoring.status_reader import version
from tune.storage import files
from tune.storage.sweep_folder import MANIFEST, SweepFolder, to_yaml

SUBMISSION = "submission.json"
"""Only the server writes it."""
ENDING = "ending.json"
"""Only a job writes it: its id, and the error that ended it, if any."""
LOG = "log.txt"


def new_job() -> str:
    return f"seqml-{uuid.uuid4().hex[:16]}"


def last_begun(folder: SweepFolder) -> int:
    """Return when a run last began, in nanoseconds, or 0 if none has."""
    return (version(folder.path / "sweep.yaml") or [0])[0]


def latest_sweep(folder: SweepFolder) -> bytes:
    """Return the sweep file that was last submitted or run under this name."""
    if (submission := Submission.read(folder)) and submission.is_ahead_of(folder):
        return to_yaml(submission.document)
    if text := files.read_bytes(folder.path / "sweep.yaml"):
        return text
    folder.manifest()  # refuses a name that no sweep has
    raise InputError(f"{folder.path / 'sweep.yaml'} is missing or empty. Run the sweep from its own file.")


@dataclass(frozen=True)
class Submission:
    document: dict[str, Any]
    """The sweep file after its overrides."""
    trials: int
    stale: str | None = None
    gpus: float | None = None
    """Settled on submission, so that a restart before the nodes are back cannot move trials to CPUs."""
    stage: Literal["wanted", "stopping", "stopped", "ended"] = "wanted"
    error: str | None = None
    job: str | None = None
    """The id of its latest job, recorded before that is started."""
    resumed: bool = False
    """Whether cancelled cells were taken up while that job ran, which may have been too late for it."""
    log_offset: int = 0
    replaces: int | None = None
    """If the folder held another sweep, the `last_begun` of that. While it stands, this one has not begun."""
    changed: float = field(default_factory=time.time)

    @property
    def active(self) -> bool:
        return self.stage in ("wanted", "stopping")

    def is_ahead_of(self, folder: SweepFolder) -> bool:
        """Return whether no run has begun it, so that what the folder holds is not its own."""
        return last_begun(folder) == self.replaces or not (folder.path / MANIFEST).exists()

    @classmethod
    def read(cls, folder: SweepFolder) -> Self | None:
        """Read it, or return None if it is absent or damaged."""
        stored = files.read(folder.path / SUBMISSION) or {}
        known = {spec.name: stored[spec.name] for spec in fields(cls) if spec.name in stored}
        return cls(**known) if known.keys() >= {"document", "trials"} else None

    def write(self, folder: SweepFolder) -> None:
        with files.writing(folder.path):
            folder.path.mkdir(parents=True, exist_ok=True)
        folder.write(SUBMISSION, files.encode(asdict(self)))
