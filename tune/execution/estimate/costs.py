"""What one trial costs, stage by stage, from the timing of a pilot of its shape."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from seqml.config import DomainsConfig
from seqml.timing import Timing, data_bytes, images_reached
from tune.records.jobs import Job

OVERHEAD_SECONDS = 0.04
"""Handing a trial to a worker, and storing its result."""
SMALL_FILES_BYTES = 22_000
"""A trial's folders and result.json, and what its files lose by taking whole blocks of the disk."""
SCORE_BYTES = 14


@dataclass(frozen=True)
class StageCost:
    """Stages with the same `line` and `steps` are the same training."""

    line: str
    steps: int
    extensible: bool
    training: float
    rest: float
    scores: dict[Hashable, float]
    """The seconds of each accuracy that is taken there."""
    state_bytes: int


@dataclass(frozen=True)
class TrialCost:
    fixed: float
    """The seconds that no stored stage saves."""
    stages: list[StageCost]
    memory: int
    data_bytes: int
    record_bytes: int
    weight_bytes: int

    @property
    def seconds(self) -> float:
        """When it is computed alone."""
        return self.fixed + sum(each.training + each.rest + sum(each.scores.values()) for each in self.stages)


def trial_cost(job: Job, timing: Timing, checkpoint_seconds: float) -> TrialCost:
    config, steps = job.config, getattr(job.config, "steps", 0)
    stages, curve_bytes, scored = [], 0, set()
    for number, (timed, scores) in enumerate(zip(timing.stages, _scores(job), strict=True)):
        taken = round(timed.share * steps)
        training = taken * timed.step
        training += timed.saving * min(taken, training / max(checkpoint_seconds, 1e-9))
        seconds: dict[Hashable, float] = dict(enumerate(_scoring(job, timing, *score) for score in scores))
        stages.append(
            StageCost(
                f"{job.trial_id}/{number}",
                steps,
                False,
                training,
                timed.rest + timed.saving,
                seconds,
                timed.state_bytes,
            )
        )
        curve_bytes += timed.point_bytes * -(-taken // min(max(taken // 100, 5), 50))
        scored |= {*scores}
    numbers = sum(len(stage.scores) for stage in stages)
    if not isinstance(config, DomainsConfig):
        numbers *= config.eval_length * (config.eval_length // 2 + 2 * config.eval_runs + 4)
    return TrialCost(
        fixed=OVERHEAD_SECONDS + timing.setup + timing.frozen * _embedded(job, timing, scored),
        stages=stages,
        memory=timing.memory + data_bytes(job.datasets),
        data_bytes=data_bytes(job.datasets),
        record_bytes=SMALL_FILES_BYTES + curve_bytes + SCORE_BYTES * numbers,
        weight_bytes=timing.weight_bytes,
    )


def _scores(job: Job) -> Iterator[list[tuple[str, str]]]:
    """For each stage, the data sets and splits that are scored at its end."""
    config = job.config
    parts = ["test", "val"] if all(each.validates for each in job.datasets.values()) else ["test"]
    if not isinstance(config, DomainsConfig):
        yield [(config.dataset, part) for part in parts]
        return
    count = len(config.domains)
    for stage in range(1 if config.ordered else count, count + 1):
        names = config.datasets if stage == count else config.domains[: count if config.forward else stage]
        names += config.domains * (config.forward and config.ordered and stage == 1)
        yield [(name, part) for name in names for part in parts]


def _scoring(job: Job, timing: Timing, name: str, part: str) -> float:
    config = job.config
    if not isinstance(config, DomainsConfig):
        return config.eval_runs * timing.episode
    return config.eval_tasks * timing.episode + _reached(job, name, part, config.eval_tasks) * timing.image


def _embedded(job: Job, timing: Timing, scored: set[tuple[str, str]]) -> float:
    """How many images a frozen backbone embeds and keeps. Augmented ones are part of each step."""
    if not timing.frozen:
        return 0
    flat = job.config.flat()
    episodes = flat.get("eval_tasks") or flat["eval_runs"] * flat["eval_length"]
    draws = dict.fromkeys(scored, episodes)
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
