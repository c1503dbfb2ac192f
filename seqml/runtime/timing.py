"""What a trial costs, as its pilot finds. Times are in seconds, and sizes in bytes."""

from dataclasses import dataclass

from seqml.config.base import Config


@dataclass(frozen=True)
class StageTiming:
    once: float
    """Beginning it, warming up and saving it."""
    training: float
    state_bytes: int
    """Without what the stage before it has."""
    curve_bytes: int


@dataclass(frozen=True)
class Timing:
    device: str
    setup: str
    """That of the stored stages which it can use."""
    steps: int
    """The pilot's `steps_of`."""
    fixed: float
    """The trial's start and end, which no stored stage saves."""
    stages: list[StageTiming]
    complete: bool
    """Whether the pilot had time for every stage."""
    evaluation: float
    evaluations: int
    memory: int
    data_bytes: int
    card_memory: int
    checkpoint_bytes: int
    score_bytes: int
    weight_bytes: int
    frozen_bytes: int

    def seconds(self, steps: int) -> float:
        """Return the time of a trial that has so many `steps`, and shares nothing."""
        stages = sum(stage.once + stage.training * steps / self.steps for stage in self.stages)
        return self.fixed + stages + self.evaluations * self.evaluation


def steps_of(config: Config) -> int:
    """Return the setting `steps`, to which the time of training is taken to be proportional, or else 1."""
    steps = config.flat().get("steps")
    return steps if isinstance(steps, int) and steps > 0 else 1
