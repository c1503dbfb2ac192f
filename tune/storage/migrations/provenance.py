"""The provenance of a result or a checkpoint."""

from collections.abc import Mapping
from typing import Any

from seqml.runtime.revisions import parts

FIRST_RELEASE = "293eccb89a7e8b67"
"""The hash of its code. It recorded no revisions, and any other hash beside none is an edited checkout's."""


def migrate_provenance(provenance: dict[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Add `revisions`, `edits` and `sources`."""
    if "revisions" not in provenance:
        code = str(provenance.get("code"))
        edits = None if code == FIRST_RELEASE else code
        provenance = provenance | {"revisions": dict.fromkeys(parts(settings), 1), "edits": edits}
    if "sources" not in provenance:
        method = provenance.get("method_source")
        provenance = provenance | {"sources": {"method": method} if method else {}}
    return {"fast_cpu": None} | provenance
