"""Whether the data can supply the episodes that a config asks for."""

from collections.abc import Mapping

from seqml.config import Config, MetaConfig, TasksConfig
from seqml.data.dataset import SPLITS, Dataset
from seqml.data.episodes import TURNS
from seqml.errors import InputError


def check_data(config: Config, datasets: Mapping[str, Dataset]) -> None:
    needed = config.shots + config.queries
    for name in config.datasets:
        for part in SPLITS:
            if part == "train" and isinstance(config, TasksConfig) and not isinstance(config, MetaConfig):
                continue
            split, where = datasets[name].splits[part], f"the {part} split of {name}"
            _check_classes(
                config, part, where, len(split.counts) * (TURNS if config.rotates(datasets[name]) else 1)
            )
            fewest = min(split.counts)
            if fewest < needed:
                raise InputError(
                    f"shots + queries is {needed} ({config.shots} + {config.queries}), but class "
                    f"{split.classes[split.counts.index(fewest)]!r} in {where} has only {fewest} images"
                )


def _check_classes(config: Config, part: str, where: str, classes: int) -> None:
    if classes < config.ways:
        raise InputError(f"ways is {config.ways}, but {where} has only {classes} classes")
    if isinstance(config, TasksConfig) and config.disjoint_classes:
        key = "length" if part == "train" else "eval_length"
        length = getattr(config, key)
        if classes < length * config.ways:
            advice = "" if config.rotations else " `rotations: true` gives four times as many."
            raise InputError(
                f"disjoint_classes needs {length * config.ways} classes for {key} {length} at {config.ways} "
                f"ways, but {where} has only {classes}.{advice}"
            )
