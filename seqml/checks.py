"""Whether the data can supply the episodes that a config asks for."""

from collections.abc import Mapping, Sequence

from seqml.config import SHAPE, Config, MetaConfig, TasksConfig
from seqml.data.dataset import SPLITS, Dataset
from seqml.data.episodes import TURNS
from seqml.data.options import advice
from seqml.data.slices import overlap
from seqml.errors import InputError


def check_data(config: Config, datasets: Mapping[str, Dataset]) -> None:
    trained = getattr(config, "domains", config.datasets if isinstance(config, MetaConfig) else ())
    for name in getattr(config, "unseen", ()):
        if seen := [own for own in trained if overlap(datasets[own], datasets[name])]:
            raise InputError(f"unseen: {name} is trained on, as the domain {seen[0]}")
    for name in config.datasets:
        for part in SPLITS:
            if (part == "train" and name not in trained) or (part == "val" and not datasets[name].validates):
                continue
            split, where = datasets[name].splits[part], f"the {part} split of {name}"
            _check_classes(
                config,
                part,
                datasets[name],
                len(split.counts) * (TURNS if config.rotates(datasets[name]) else 1),
            )
            _, shots, queries = config.shape(part).values()
            fewest, needed = min(split.counts), shots + queries
            if fewest < needed:
                raise InputError(
                    f"{_key(config, part, 'shots')} + {_key(config, part, 'queries')} is {needed} "
                    f"({shots} + {queries}), but class "
                    f"{split.classes[split.counts.index(fewest)]!r} in {where} has only {fewest} images"
                    f"{_dropping(name, split.counts, needed)}"
                )


def _key(config: Config, part: str, key: str) -> str:
    """The key that a user has to change."""
    return key if config.shape(part)[key] == getattr(config, key) else SHAPE[key]


def _dropping(name: str, counts: Sequence[int], needed: int) -> str:
    """Advice, where most classes are large enough."""
    few = 2 * sum(count < needed for count in counts) < len(counts)
    return f". To drop such classes, give it as {advice(name, f'min_images: {needed}')}." if few else ""


def _dividing(dataset: Dataset, ways: int) -> str:
    """Advice, where the classes would do if they were divided otherwise."""
    if dataset.cut_from:
        return ". Cut it into fewer slices."
    total = sum(len(split.classes) for split in dataset.splits.values())
    share = max(ways, round(total / 5))
    split = [total - 2 * share, share, share] if total >= 3 * ways else [total - ways, 0, ways]
    return f". To divide its classes anew, give it as {advice(dataset.name, f'split: {split}')}." * (
        total >= 2 * ways
    )


def _check_classes(config: Config, part: str, dataset: Dataset, classes: int) -> None:
    where, ways = f"the {part} split of {dataset.name}", config.shape(part)["ways"]
    if classes < ways:
        raise InputError(
            f"{_key(config, part, 'ways')} is {ways}, but {where} has only {classes} classes"
            f"{_dividing(dataset, max(config.ways, config.eval_ways))}"
        )
    if isinstance(config, TasksConfig) and config.disjoint_classes:
        key = "length" if part == "train" else "eval_length"
        length = getattr(config, key)
        if classes < length * config.ways:
            turns = "" if config.rotations else " `rotations: true` gives four times as many."
            raise InputError(
                f"disjoint_classes needs {length * config.ways} classes for {key} {length} at {config.ways} "
                f"ways, but {where} has only {classes}.{turns}"
            )
