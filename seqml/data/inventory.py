"""Which data sets have a name, and whether each would load."""

from pathlib import Path

from seqml.data.catalog import OMNIGLOT_LAKE, PUBLISHED
from seqml.data.loading import load
from seqml.data.locate import AbsentError, check_root, locate, names_under
from seqml.data.sources.synthetic import SYNTHETIC
from seqml.errors import InputError

SIZE = 2
"""Each set is decoded once at this size, which the cache then holds in little room."""


def inventory(root: Path | None) -> list[tuple[str, str, str]]:
    """The name, status and origin of the generated sets, the published ones, and those under `root`."""
    check_root(root)
    rows = [(name, "generated", description) for name, description in SYNTHETIC.items()]
    for name in [*PUBLISHED, OMNIGLOT_LAKE, *(names_under(root) if root else [])]:
        try:
            location = locate(name, root)
        except AbsentError:
            rows.append((name, "absent", "no download: put it under --data"))
            continue
        except InputError as error:
            rows.append((name, "unusable", str(error)))
            continue
        if location.absent:
            megabytes = sum(archive.megabytes for archive in location.absent)
            terms = PUBLISHED[str(location.known)].terms
            rows.append((name, "absent", f"a download of about {megabytes:,} MB ({terms})"))
            continue
        try:
            load(name, SIZE, root)
        except InputError as error:
            rows.append((name, "unusable", " ".join(map(str.strip, str(error).split("\n")[:2]))))
        else:
            rows.append((name, "present", str(location)))
    return rows
