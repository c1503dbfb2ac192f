"""The service's record of a submitted sweep, which lies in the sweep's folder."""

import time
import uuid
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal, Self

from tune.storage import files
from tune.storage.sweep_folder import SweepFolder

SUBMISSION = "submission.json"
"""Only the server writes it."""
ENDING = "ending.json"
"""Only a job writes it: its id, and the error that ended it, if any."""
LOG = "log.txt"


def new_job() -> str:
    return f"seqml-{uuid.uuid4().hex[:16]}"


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
    """The id of its latest Ray job, recorded before that is submitted."""
    log_offset: int = 0
    changed: float = field(default_factory=time.time)

    @property
    def active(self) -> bool:
        return self.stage in ("wanted", "stopping")

    @classmethod
    def read(cls, folder: SweepFolder) -> Self | None:
        """None if it is absent or damaged."""
        stored = files.read(folder.path / SUBMISSION) or {}
        known = {each.name: stored[each.name] for each in fields(cls) if each.name in stored}
        return cls(**known) if known.keys() >= {"document", "trials"} else None

    def write(self, folder: SweepFolder) -> None:
        with files.writing(folder.path):
            folder.path.mkdir(parents=True, exist_ok=True)
        folder.write(SUBMISSION, files.encode(asdict(self)))
