"""What one trial costs, stage by stage, from the timing of a pilot of its shape."""

from dataclasses import dataclass

from seqml.data.dataset import scored
from seqml.protocols.domains.settings import DomainsConfig
from seqml.runtime.stages import Stage, scored_splits, stages
from seqml.runtime.timing import Timing, data_bytes, images_reached
from tune.records.jobs import Job

OVERHEAD_SECONDS = 0.04
"""Handing a trial to a worker, and storing its result."""
SMALL_FILES_BYTES = 22_000
"""A trial's folders and result.json, and what its files lose by taking whole blocks of the disk."""
STAGE_FILES_BYTES = 10_000
SCORE_BYTES = 14


@dataclass(frozen=True)
class StageCost:
    stage: Stage
    training: float
    rest: float
    scores: dict[str, float]
    """The seconds of each accuracy that is taken there, by its hash."""
    state_bytes: int


@dataclass(frozen=True)
class TrialCost:
    fixed: float
    """The seconds that no stored stage saves."""
    stages: list[StageCost]
    machine: str
    memory: int
    data_bytes: int
    record_bytes: int
    weight_bytes: int
    checkpoint_bytes: int

    @property
    def seconds(self) -> float:
        """When it is computed alone."""
        return self.fixed + sum(each.training + each.rest + sum(each.scores.values()) for each in self.stages)


def trial_cost(job: Job, timing: Timing, checkpoint_seconds: float) -> TrialCost:
    config, costs, curve_bytes = job.config, [], 0
    for stage, timed in zip(stages(config, job.seed, job.datasets), timing.stages, strict=False):
        steps = round(timed.share * stage.steps)
        training = steps * timed.step
        training += timed.saving * min(steps, training / max(checkpoint_seconds, 1e-9))
        scores = {
            name: _scoring(job, timing, config.datasets[position], part)
            for (part, position), name in stage.scores.items()
        }
        curve_bytes += timed.point_bytes * -(-steps // min(max(steps // 100, 5), 50))
        size = STAGE_FILES_BYTES + timed.stage_bytes + curve_bytes // 2
        costs.append(StageCost(stage, training, timed.rest + 2 * timed.saving, scores, size))
    if isinstance(config, DomainsConfig):
        parts = scored_splits(config, job.datasets, "matrix")
        numbers = sum(len(cost.scores) for cost in costs)
        unshared = config.domains * (config.forward and config.ordered)
    else:
        parts = scored(job.datasets.values())
        numbers = len(parts) * config.eval_length * (config.eval_length // 2 + 2 * config.eval_runs + 4)
        unshared = config.datasets
    scoring = sum(_scoring(job, timing, name, part) for name in unshared for part in parts)
    return TrialCost(
        fixed=OVERHEAD_SECONDS + timing.setup + scoring + timing.frozen * _embedded(job, timing),
        stages=costs,
        machine=timing.machine,
        memory=timing.memory + data_bytes(job.datasets),
        data_bytes=data_bytes(job.datasets),
        record_bytes=SMALL_FILES_BYTES + curve_bytes + SCORE_BYTES * numbers,
        weight_bytes=timing.weight_bytes,
        checkpoint_bytes=max(each.checkpoint_bytes for each in timing.stages),
    )


def _scoring(job: Job, timing: Timing, name: str, part: str) -> float:
    config = job.config
    if not isinstance(config, DomainsConfig):
        return config.eval_runs * timing.episode
    return config.eval_tasks * timing.episode + _reached(job, name, part, config.eval_tasks) * timing.image


def _embedded(job: Job, timing: Timing) -> float:
    """How many images a frozen backbone embeds and keeps. Augmented ones are part of each step."""
    if not timing.frozen:
        return 0
    flat = job.config.flat()
    episodes = flat.get("eval_tasks") or flat["eval_runs"] * flat["eval_length"]
    trained = [job.datasets[name] for name in flat.get("domains") or job.datasets]
    draws = {(name, part): episodes for name, own in job.datasets.items() for part in scored([*trained, own])}
    if "steps" in flat and not flat["augment"]:
        share = max(stage.share for stage in timing.stages)
        episodes = round(share * flat["steps"]) * flat["meta_batch"] * flat.get("length", 1)
        draws |= {(name, "train"): episodes for name in flat.get("domains") or [flat["dataset"]]}
    return sum(_reached(job, *split, count, timing.frozen_block) for split, count in draws.items())


def _reached(job: Job, name: str, part: str, episodes: int, block: int = 1) -> float:
    config, dataset = job.config, job.datasets[name]
    ways, shots, queries = config.shape(part).values()
    return images_reached(
        dataset.splits[part], config.rotates(dataset), ways, shots + queries, episodes, block
    )
