"""What a trial returns, and what it leaves on the way."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from seqml.runtime.curve_points import frame
from seqml.runtime.state import Bytes, State

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Result:
    """Plain data. `metrics` and `scores` are empty unless `status` is "done"; accuracies are in percent."""

    trial_id: str
    status: Literal["done", "diverged", "failed"]
    config: dict[str, Any]
    seed: int
    metrics: dict[str, float | None] = field(default_factory=dict)
    scores: dict[str, Any] = field(default_factory=dict, repr=False)
    curves: dict[str, Any] = field(default_factory=dict, repr=False)
    weights: bytes | None = field(default=None, repr=False)
    """The trained weights, as a safetensors file."""
    provenance: dict[str, Any] = field(default_factory=dict, repr=False)
    seconds: float = 0.0
    error: str | None = None
    traceback: str | None = field(default=None, repr=False)
    frozen_weights: bytes | None = field(default=None, repr=False)
    """Those of a backbone that training leaves alone, likewise. A pretrained model's stay in its files."""

    def curves_frame(self) -> "pd.DataFrame":
        """`curves` with a row for each point, in the columns of `tune.load(name).curves`."""
        import pandas as pd

        trial = pd.DataFrame({"trial_id": pd.array([self.trial_id], "string"), "seed": [self.seed]})
        return frame(trial, [self.curves])


@dataclass(frozen=True)
class Checkpoint:
    """A trial in mid-course: the run's `state`, and the share of the work and the time that led to it."""

    state: Bytes = field(repr=False)
    fraction: float
    seconds: float
    provenance: dict[str, Any] = field(repr=False)

    def unpack(self, packer: Any) -> Any:
        return packer.unpack(State.from_bytes(self.state))
