"""How a pass through a network treats batch norm and dropout."""

from enum import Enum, auto


class Norm(Enum):
    TRACK = auto()
    """Training on the batch's statistics, which also update the running averages."""
    BATCH = auto()
    """Training on the batch's statistics."""
    TRANSDUCTIVE = auto()
    """Scoring on the batch's statistics."""
    RUNNING = auto()
    """Scoring on the running averages."""

    @property
    def trains(self) -> bool:
        return self in (Norm.TRACK, Norm.BATCH)
