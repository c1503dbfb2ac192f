"""Which classes are for training, validation and testing."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

from seqml.config.data_options import advice, parse
from seqml.errors import InputError

SHARES = (0.64, 0.16, 0.2)
FEWEST_TO_DIVIDE = 10
"""For the usual five ways, in train and in test."""
_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_FURTHER = {"base": "train", "dev": "val", "novel": "test"}

Counts = Mapping[tuple[str, str], int]
"""For each split, which may be empty, and class: how many images there are."""


def split_named(word: str, *, further: bool = False) -> str | None:
    """The `further` names could as well be those of a class's or a wrapping folder."""
    word = re.sub(r"^meta[-_ ]?", "", word.strip().lower())
    return _NAMES.get(word) or (_FURTHER.get(word) if further else None)


def divide(name: str, counts: Counts) -> dict[str, str]:
    """The split of each class that is kept, under the options in the data set's name."""
    options, images = parse(name)[1], Counter[str]()
    unlabelled = [split for split, label in counts if not label]
    counts = {key: count for key, count in counts.items() if key[1]}
    for (_, label), count in counts.items():
        images[label] += count
    if unlabelled and not images:
        raise InputError(f"The data set {name} has no classes: every label is -1, NA or empty.")
    kept = [label for label, count in images.items() if count >= (options.min_images or 0)]
    if options.parts:
        splits = seeded_split(kept, name, options.parts)
    elif not any(split for split, _ in counts):
        splits = seeded_split(images, name)
        splits |= {label: "train" for label, split in splits.items() if split == "val" and not options.val}
    elif not any(split == "test" for split, _ in counts):
        missing = " or ".join(part for part in ("val", "test") if all(part != split for split, _ in counts))
        why = f", as its {' and '.join(unlabelled)} images have no labels" if unlabelled else ""
        raise InputError(
            f"The data set {name} has no {missing} split{why}. To divide all its classes: {_anew(name)}."
        )
    else:
        splits = _given(name, counts)
    splits = {label: splits[label] for label in kept if options.val or splits[label] != "val"}
    # A set without training classes can still be `unseen`.
    needs_val = options.val and not options.parts and "train" in splits.values()
    needed = ("val", "test") if needs_val else ("test",)
    if absent := [split for split in needed if split not in splits.values()]:
        after = f" once classes of fewer than {options.min_images} images are dropped" * (
            len(kept) < len(images)
        )
        way = (
            f"To do without one, give it as {advice(name, val=False)}."
            if absent == ["val"]
            else (f"Give train, val and test, or let seqml divide all its classes: {_anew(name)}.")
        )
        raise InputError(f"The data set {name} has no {' or '.join(absent)} split{after}. {way}")
    return splits


def describe(name: str, by: Collection[str]) -> str:
    """Where the split came from, given what the readers said."""
    options = parse(name)[1]
    if options.split:
        return "the option `split`, by a hash of the classes' names"
    if origin := " and ".join(sorted(filter(None, by))):
        return origin if options.val else f"{origin}, without its validation classes"
    shares = "64, 16" if options.val else "80"
    return f"a hash of the classes' names ({shares} and 20 percent), as it has no split of its own"


def seen_classes(name: str, splits: Mapping[str, str]) -> Iterator[str]:
    """A note if, under `labels_per_split`, labels that are trained on come again in val or test."""
    if not parse(name)[1].labels_per_split:
        return
    trained = {label.partition("/")[2] for label, split in splits.items() if split == "train"}
    scored = {label.partition("/")[2] for label, split in splits.items() if split != "train"}
    if again := sorted(trained & scored):
        yield (
            f"{len(again):,} labels of val or test, such as {again[0]}, are in train too. If they mean the "
            "same classes, the accuracy is on classes that were seen in training, and not on new ones"
        )


def seeded_split(classes: Collection[str], name: str, parts: Sequence[float] = SHARES) -> dict[str, str]:
    """Each class's split, by a hash of its name and nothing else. `parts` are counts, shares or percent."""
    total = len(classes)
    if not any(part % 1 for part in parts) and sum(parts) not in (total, 1, 100):
        raise InputError(f"The split of {name} counts {sum(parts):g} classes, and it has {total}.")
    val, test = (max(1, round(part / sum(parts) * total)) if part else 0 for part in parts[1:])
    if not parts[0]:
        test = total - val
    if test < 1 or total < val + test + bool(parts[0]):
        raise InputError(
            f"The data set {name} has too few classes to split into train, val and test: {total}."
        )
    order = sorted(classes, key=lambda own: hashlib.sha256(f"seqml:{own}".encode(errors="replace")).digest())
    return dict(zip(order, ["test"] * test + ["val"] * val + ["train"] * (total - val - test), strict=True))


def _given(name: str, counts: Counts) -> dict[str, str]:
    splits: dict[str, str] = {}
    for split, label in sorted(counts):
        if not split:
            raise InputError(
                f"The data set {name} has a split for some items, and none for those of {label}."
            )
        if splits.setdefault(label, split) != split:
            raise InputError(
                f"The data set {name} has the class {label} in both {splits[label]} and {split}. "
                f"Few-shot splits divide the classes, not the items of a class. {_undivided(name, counts)}"
            )
    return splits


def _undivided(name: str, counts: Counts) -> str:
    """Advice for splits that have the same labels. The likelier way comes first."""
    labels = {label for _, label in counts}
    without = {} if any(split == "val" for split, _ in counts) else {"val": False}
    kept = advice(name, labels_per_split=True, **without)
    pooling = f"To pool its items and divide the classes: {_anew(name)}."
    if len(labels) < FEWEST_TO_DIVIDE:
        return f"Its {len(labels)} classes are few to divide. To test on those that are trained on: {kept}."
    if all(label.isdecimal() for label in labels):
        return f"If each split numbers its own classes: {kept}. {pooling}"
    return f"{pooling} To test on the classes that are trained on: {kept}."


def _anew(name: str) -> str:
    return advice(name, split=SHARES if parse(name)[1].val else (0.8, 0.2))
