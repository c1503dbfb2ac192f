"""Which data sets have a name, found without reading any of them."""

from pathlib import Path

from seqml.data.catalog import PUBLISHED
from seqml.data.locate import check_root, locate, names_under
from seqml.data.synthetic import SYNTHETIC
from seqml.errors import InputError


def inventory(root: Path | None) -> list[tuple[str, str, str]]:
    """The name, status and origin of the generated sets, the published ones, and those under `root`."""
    check_root(root)
    rows = [(name, "generated", description) for name, description in SYNTHETIC.items()]
    for name in [*PUBLISHED, *(names_under(root) if root else [])]:
        try:
            location = locate(name, root)
        except InputError:
            rows.append((name, "absent", "no download: put it under --data"))
            continue
        if location.absent:
            megabytes = sum(archive.megabytes for archive in location.absent)
            rows.append((name, "absent", f"a download of about {megabytes:,} MB ({PUBLISHED[name].terms})"))
        else:
            rows.append((name, "present", str(location)))
    return rows
