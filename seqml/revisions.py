"""Which revisions a trial uses, and whether this code would still give a stored result's numbers."""

from collections.abc import Iterator, Mapping
from typing import Any

from seqml.config import Config, DomainsConfig
from seqml.corrections import CORRECTIONS, revision
from seqml.methods.registry import BUILT_IN, method_class
from seqml.seal import edits

FIRST_RELEASE = "293eccb89a7e8b67"
"""The code hash of the release that recorded no revisions. All its parts have revision 1."""


def parts(settings: Mapping[str, Any]) -> list[str]:
    """Those that a trial uses, going by its `nested` settings. A user's method is no part of seqml."""
    protocol, method = settings.get("protocol"), settings.get("method", {}).get("name")
    used = ["sampling", "decoding", f"network {protocol}", f"protocol {protocol}"]
    used += [f"learner {settings['learner']}"] if "learner" in settings else []
    return used + [f"method {method}"] * (method in BUILT_IN)


def revisions(config: Config) -> dict[str, int]:
    used = parts(config.nested())
    if isinstance(config, DomainsConfig) and config.code:
        own = method_class(config.method, config.code)
        used += [f"method {name}" for name in BUILT_IN if issubclass(own, method_class(name))]
    return {part: revision(part) for part in used}


def edits_in(provenance: Mapping[str, Any]) -> str | None:
    """What `edits` gave where the result or checkpoint was made."""
    if "revisions" in provenance:
        return provenance.get("edits")
    return None if provenance.get("code") == FIRST_RELEASE else str(provenance.get("code"))


def why_stale(provenance: Mapping[str, Any], config: Config) -> Iterator[str]:
    """Each reason why this code may not give the numbers of a result or checkpoint."""
    if edits_in(provenance) != edits():
        yield "this checkout of seqml/ is edited" if edits() else "an edited checkout of seqml/ was used"
    for part, now in revisions(config).items():
        then = provenance.get("revisions", {}).get(part, 1)
        if then > now:
            yield f"{part} had revision {then}, from a newer seqml"
        for number in range(then + 1, now + 1):
            yield f"{part} is corrected in revision {number}: {CORRECTIONS[part][number - 2]}"
