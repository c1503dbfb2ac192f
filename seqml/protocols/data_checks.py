"""Whether the data can supply the episodes that a config asks for."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from seqml.config.data_options import advice, parse
from seqml.config.keys import SHAPE
from seqml.data.dataset import SPLITS, Dataset
from seqml.errors import InputError

if TYPE_CHECKING:
    from seqml.protocols.episodic import EpisodicConfig


def check_episodes(config: EpisodicConfig, dataset: Dataset, parts: Iterable[str]) -> None:
    """Refuse a data set if one of these splits has too few classes or images."""
    parts = sorted(parts, key=SPLITS.index)
    for part in parts:
        _check_classes(config, part, dataset, "train" in parts)
        _check_images(config, part, dataset)


def _check_images(config: EpisodicConfig, part: str, dataset: Dataset) -> None:
    split = dataset.splits[part]
    _, shots, queries = config.shape(part).values()
    fewest, needed = min(split.counts), shots + queries
    if fewest < needed:
        raise InputError(
            f"{_key(config, part, 'shots')} + {_key(config, part, 'queries')} is {needed} "
            f"({shots} + {queries}), but class {split.classes[split.counts.index(fewest)]!r} in "
            f"the {part} split of {dataset.name} has only {fewest} {split.kind}"
            f"{_dropping(dataset.name, split.counts, needed)}"
        )


def _key(config: EpisodicConfig, part: str, key: str) -> str:
    """The key that a user has to change."""
    return key if config.shape(part)[key] == getattr(config, key) else SHAPE[key]


def _dropping(name: str, counts: Sequence[int], needed: int) -> str:
    """Advice, where most classes are large enough."""
    few = 2 * sum(count < needed for count in counts) < len(counts)
    return f". To drop such classes, give it as {advice(name, min_images=needed)}." if few else ""


def _dividing(dataset: Dataset, ways: int, trained: bool) -> str:
    """Advice, where the classes would do if they were divided otherwise."""
    if dataset.cut_from:
        return ". Cut it into fewer slices."
    options = parse(dataset.name)[1]
    total = sum(len(split.classes) for split in dataset.splits.values())
    # With labels_per_split, one class could come twice into an episode.
    if options.labels_per_split or total < (2 * ways if trained else ways):
        return ""
    if not trained:
        return f". To score all its classes, give it as {advice(dataset.name, split=[0, 0, 1])}."
    share = max(ways, round(total / 5))
    counts = [total - 2 * share, share, share] if total >= 3 * ways else [total - ways, 0, ways]
    # `val: false` may have left out classes, which counts would have to include.
    split = counts if options.val else [0.5, 0.5]
    return f". To divide its classes anew, give it as {advice(dataset.name, split=split)}."


def _check_classes(config: EpisodicConfig, part: str, dataset: Dataset, trained: bool) -> None:
    where, ways = f"the {part} split of {dataset.name}", config.shape(part)["ways"]
    classes = config.classes(dataset, part)
    if classes < ways:
        needed = max(config.ways, config.eval_ways) if trained else ways
        raise InputError(
            f"{_key(config, part, 'ways')} is {ways}, but {where} has only {classes} classes"
            f"{_dividing(dataset, needed, trained)}"
        )
