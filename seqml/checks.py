"""Whether the data can supply the episodes that a config asks for."""

from collections.abc import Mapping, Sequence

from seqml.config.data_options import advice, parse
from seqml.data.dataset import SPLITS, Dataset, scored
from seqml.data.episodes import TURNS
from seqml.data.overlap import seen_in
from seqml.errors import InputError
from seqml.oldconfig import SHAPE, Config, MetaConfig, TasksConfig


def check_data(config: Config, datasets: Mapping[str, Dataset]) -> None:
    trained = getattr(config, "domains", config.datasets if isinstance(config, MetaConfig) else ())
    for name in config.datasets:
        dataset = datasets[name]
        if name in getattr(config, "unseen", ()):
            parts = [*scored(datasets[each] for each in config.datasets)]
            _check_unseen(name, dataset, parts, [datasets[each] for each in trained])
        else:
            parts = ["train", *scored([dataset])] if name in trained else [*scored([dataset])]
        for part in sorted(parts, key=SPLITS.index):
            _check_classes(config, part, dataset, name in trained)
            _check_images(config, part, dataset)


def _check_unseen(name: str, dataset: Dataset, parts: Sequence[str], domains: Sequence[Dataset]) -> None:
    for part in parts:
        if found := seen_in(dataset, part, domains):
            raise InputError(
                f"unseen: {name} is trained on, as the domain {found[0].name}: the domains have "
                f"{found[1]:.1%} of its {part} images. Give images that no domain has in any split, "
                "such as another slice of the same data set with the same options."
            )


def _check_images(config: Config, part: str, dataset: Dataset) -> None:
    split = dataset.splits[part]
    _, shots, queries = config.shape(part).values()
    fewest, needed = min(split.counts), shots + queries
    if fewest < needed:
        raise InputError(
            f"{_key(config, part, 'shots')} + {_key(config, part, 'queries')} is {needed} "
            f"({shots} + {queries}), but class {split.classes[split.counts.index(fewest)]!r} in "
            f"the {part} split of {dataset.name} has only {fewest} images"
            f"{_dropping(dataset.name, split.counts, needed)}"
        )


def _key(config: Config, part: str, key: str) -> str:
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


def _check_classes(config: Config, part: str, dataset: Dataset, trained: bool) -> None:
    where, ways = f"the {part} split of {dataset.name}", config.shape(part)["ways"]
    classes = len(dataset.splits[part].counts) * (TURNS if config.rotates(dataset) else 1)
    if classes < ways:
        needed = max(config.ways, config.eval_ways) if trained else ways
        raise InputError(
            f"{_key(config, part, 'ways')} is {ways}, but {where} has only {classes} classes"
            f"{_dividing(dataset, needed, trained)}"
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
