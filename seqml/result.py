"""What a trial returns."""

from dataclasses import dataclass, field
from typing import Any, Literal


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
    """The final weights, as a safetensors file."""
    provenance: dict[str, Any] = field(default_factory=dict, repr=False)
    seconds: float = 0.0
    error: str | None = None
    traceback: str | None = field(default=None, repr=False)
