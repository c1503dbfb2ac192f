"""What the runtime asks of a protocol: its settings in the plan, and its work in stages.

A stage trains, and is then evaluated. Trials whose first stages read the same take those from the store.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Self

from seqml.config.base import Config
from seqml.data.dataset import Dataset
from seqml.protocols.base import Protocol

if TYPE_CHECKING:
    import torch
    from torch import Tensor

Datasets = Mapping[str, Dataset]

UNNAMED = "*"
"""Among a protocol's metrics, it stands for those whose names only running a user's code can tell."""


@dataclass(frozen=True)
class Stage:
    name: Any
    """Tells it from the trial's other stages."""
    reads: Any = field(default=None, compare=False)
    """What decides its training beside the settings and the stages before it. With None it is not stored."""
    extensible_steps: int = field(default=0, compare=False)
    """Its steps, if the same stage with fewer steps is its beginning."""


class ProtocolConfig(Config):
    """A protocol's settings, and all that a plan has to know of it. Nothing here loads torch."""

    STAGE_KEYS: ClassVar[tuple[str, ...]] = ()
    """The keys that decide a training only if its stage `reads` them, such as those of evaluation."""

    @property
    def datasets(self) -> tuple[str, ...]:
        """The names of the data sets that it needs."""
        return ()

    @property
    def ordered(self) -> bool:
        """Whether the order of its data sets applies."""
        return True

    def load_dataset(self, name: str, folder: Any) -> Dataset:
        raise NotImplementedError

    def data_keys(self, datasets: Datasets) -> list[Any]:
        """Return what identifies each of its data sets, in place of their names."""
        return []

    def identifying(self) -> dict[str, Any]:
        """Return the settings that a trial's id holds. Code and files count by their content."""
        sources = {f"{key} source": source for key, source in self.plugins.sources.items()}
        return self.changed() | sources | self.plugins.files("digest")

    def standardised(self) -> Self:
        """Return the one form of settings that describe the same trial, or refuse what is beyond a limit."""
        return self

    def fitted(self, datasets: Datasets) -> Self:
        """Return the settings as they run on this data, or refuse data that cannot supply them."""
        return self

    def as_stored(self, settings: Mapping[str, Any]) -> Self:
        """Return the settings as a stored trial ran them, whatever `standardised` would make of them now."""
        return self

    @abstractmethod
    def stages(self, datasets: Datasets) -> list[Stage]: ...

    def evaluations(self, stage: Stage, datasets: Datasets) -> dict[Hashable, Any]:
        """Return what is measured after a stage, each with what decides it beside the trained state.

        With None in place of that, the measurement is not stored.
        """
        return {}

    @abstractmethod
    def metrics(self, scored: Sequence[str] = ()) -> dict[str, int]:
        """Return the metrics that it will have, with 1 if higher is better and -1 if lower is.

        The first leads the tables. `scored` has the names that a rehearsal's scoring gave, if any.
        """

    def rehearsals(self, datasets: Datasets) -> list[tuple[Self, Datasets]]:
        """Return small trials of which one has to take a step and be scored, before a sweep starts."""
        return [(self, datasets)]

    def protocol_class(self) -> type[StagedProtocol]:
        staged: type[StagedProtocol] = self.definition("protocol")
        return staged

    @abstractmethod
    def load_model(self, weights: dict[str, Tensor], seed: int, domain: int | str | None, device: str) -> Any:
        """Return what a trial has trained, to be used."""


@dataclass(frozen=True)
class Trial:
    """What a protocol is given."""

    config: Any
    seed: int
    datasets: Datasets
    device: torch.device
    dtype: torch.dtype
    alive: Callable[[], None] = lambda: None
    """To be called often within long work, to say that the trial has not stalled."""


class StagedProtocol(Protocol):
    """The runtime sets `stage`, calls `begin`, `step` until `steps_done` is `steps()`, and `evaluate`."""

    def __init__(self, trial: Trial) -> None:
        super().__init__(trial.config, trial.seed, trial.device)
        self.trial, self.config = trial, trial.config
        self.stage = Stage(None)
        self.measured: dict[Any, dict[Hashable, Any]] = {}
        """For each stage's name, what its evaluations have given so far."""
        self.read_evaluation_key = False
        """Whether its training may depend on more than its stages' `reads` say, and so is not stored."""

    def begin(self) -> None:
        """Begin `stage`, from the state that the one before it has left."""

    def report(self) -> dict[str, Any]:
        """Return what the training curves get beside the loss."""
        return {}

    def watched(self) -> list[Tensor]:
        """Return the tensors that must stay finite."""
        return []

    def evaluate(self, evaluation: Any) -> Any:
        """Take one of the `evaluations` of `stage`."""
        raise NotImplementedError

    def progress(self, evaluated: float) -> float:
        """Return roughly what share of the trial is done, given that share of the stage's evaluations."""
        return (self.steps_done + evaluated) / (self.steps() + 1)

    def rehearse(self) -> Mapping[str, Any] | None:
        """Try what a trial does after its first step, and return any metrics. It is of no use afterwards."""
        return self.score("val")

    def skip_steps(self) -> None:
        """For a pilot: count the rest of the stage's steps as taken."""
        self.steps_done = self.steps()

    def skip_caching(self) -> float:
        """For a pilot: fill with anything what a trial computes once and keeps. Return the seconds spared."""
        return 0.0

    def metrics(self) -> dict[str, float | None]:
        """Return the trial's figures: those of validation have the prefix `val_`."""
        validation = {f"val_{name}": value for name, value in self.score("val").items()}
        return {**self.score("test"), **validation}

    def validation_so_far(self) -> dict[str, float | None]:
        """Return the `val_` figures as they stand after `stage`, if it has any. It must change nothing."""
        return {}

    def scores(self) -> dict[str, Any]:
        """Return what the metrics were computed from, as JSON values."""
        return {}

    @abstractmethod
    def weights(self) -> dict[str, Tensor]:
        """Return what it has trained, for `load_model`."""

    def fast_cpu(self) -> str | None:
        """Return the vector instructions with which its network takes the fast CPU paths, if it does."""
        return None

    def frozen_weights(self) -> dict[str, Tensor]:
        """Return what else `load_model` needs. The store keeps it once for all trials that have the same."""
        return {}

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """Return all that a protocol which has just been set up needs to go on from here."""

    @abstractmethod
    def load(self, state: dict[str, Any]) -> None: ...

    def fixtures(self) -> dict[str, Any]:
        """Return by name the objects that `setup` makes and `load` keeps, to which a state may refer."""
        return {}

    def shared_with_user(self) -> dict[str, Any]:
        """Return by name the objects whose attributes a user's code may change, beyond what `state` has."""
        return {}
