"""A slice of a data set's classes, as a data set of its own."""

import hashlib
from dataclasses import replace

from seqml.config.data_options import parse
from seqml.data.dataset import Dataset, Split
from seqml.errors import InputError


def sliced(name: str, whole: Dataset) -> Dataset:
    """The slice that `name` asks for, if any: a run of each split's classes. It copies no pixels."""
    if not (asked := parse(name)[1].slice):
        return whole
    (number, count), splits = asked, {}
    for part, split in whole.splits.items():
        total = len(split.classes)
        if 0 < total < count:
            raise InputError(
                f"{whole.name} cannot be cut into {count} slices: its {part} split has {total} classes."
            )
        start, stop = (number - 1) * total // count, number * total // count
        images = split.images[sum(split.counts[:start]) : sum(split.counts[:stop])]
        splits[part] = Split(images, split.counts[start:stop], split.classes[start:stop])
    own = hashlib.sha256(f"{whole.fingerprint} slice {number}/{count}".encode()).hexdigest()
    return replace(
        whole,
        name=name,
        fingerprint=own,
        splits=splits,
        split_by=f"{whole.split_by}, as slice {number} of {count}",
        cut_from=whole.fingerprint,
    )
