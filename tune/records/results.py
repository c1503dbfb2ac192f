"""A stored result as sweeps and tables see it, and what keeps results from being compared."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Literal, Self

from tune.records.metrics import OF_DOMAIN, VALIDATION
from tune.records.wording import printable, valid_utf8

MIXED_CODE, MIXED_DEVICES = "mixed code", "mixed devices"
UNCOMPARED = ("seqml", "python", "ray")
"""Their versions move no metric. seqml's own changes have revisions."""
DECODERS = ("pillow", "scipy")
"""seqml uses them only to read data, which has a fingerprint. A user's code may compute with them."""
IF_MISSING = "copy trials/ from the original store, or run the sweep again"


@dataclass(frozen=True)
class Origin:
    """The part of a provenance that tables need."""

    code: str | None = None
    device: str | None = None
    edits: str | None = None
    revisions: tuple[tuple[str, int], ...] = ()
    hardware: frozenset[tuple[Any, ...]] = frozenset()
    """What decided its rounding. A trial that was resumed elsewhere has several entries."""
    subsets: tuple[str, ...] = ()
    own_splits: tuple[str, ...] = ()
    fingerprints: tuple[str, ...] = ()
    """Of its data sets, in their order."""
    sources: tuple[tuple[str, str], ...] = ()
    """Each key that names the user's code, with the hash of that code."""
    assets: tuple[tuple[str, str], ...] = ()
    """The same for files."""
    libraries: frozenset[tuple[str, str]] = frozenset()
    """Those that can move its metrics, each with every version that it ran under."""

    @classmethod
    def of(cls, provenance: Mapping[str, Any]) -> Self:
        stretches = [{**provenance, "device": str(provenance.get("device")).split(" + ")[-1]}]
        for earlier in reversed(provenance.get("resumed", ())):
            stretches.append(stretches[-1] | earlier)
        ignored = UNCOMPARED if provenance["sources"] else UNCOMPARED + DECODERS
        versions = [item for stretch in stretches for item in stretch.get("versions", {}).items()]
        return _shared(
            cls(
                provenance.get("code"),
                provenance.get("device"),
                provenance["edits"],
                tuple(provenance["revisions"].items()),
                frozenset(map(_hardware, stretches)),
                tuple(provenance.get("subsets", ())),
                tuple(name for name, split in provenance.get("splits", {}).items() if split["own"]),
                tuple(provenance.get("data", {}).values()),
                tuple(provenance["sources"].items()),
                tuple(provenance.get("assets", {}).items()),
                frozenset((name, version) for name, version in versions if name not in ignored),
            )
        )


def _hardware(provenance: Mapping[str, Any]) -> tuple[Any, ...]:
    if provenance["device"] == "cpu":
        return "cpu", provenance.get("processor"), provenance.get("threads")
    return provenance["device"], bool(provenance.get("fast_gpu"))


@cache
def _shared(origin: Any) -> Any:
    """Return one object for all equal ones."""
    return origin


@dataclass(frozen=True, slots=True)
class StoredResult:
    """A result as tables see it. It takes little memory, since a sweep may hold 100,000."""

    trial_id: str
    status: Literal["done", "diverged", "failed", "pending", "cancelled", "missing"] = "pending"
    """It is missing if its sweep has pinned a result that cannot be read."""
    checksum: str = ""
    """Tells it from the trial's other results. A manifest pins it by this."""
    metrics: Mapping[str, float | None] = field(default_factory=dict)
    seconds: float | None = None
    error: str | None = None
    origin: Origin = Origin()
    mean_curves: Mapping[str, Sequence[float]] = field(default_factory=dict)
    """For `protocol: tasks`, under "" for test classes and "val_" for validation classes."""
    revised: tuple[tuple[str, float | None], ...] = ()
    """The metrics that a migration has computed again, with the values that they were stored with."""
    domains: tuple[str, ...] = ()
    """As the names of its metrics spell them."""

    def with_domain_names(self, domains: Sequence[str]) -> Self:
        """Return a copy with the domains named as a sweep names them. Another sweep may have computed it."""
        names = tuple(map(valid_utf8, domains))
        if names == self.domains or not self.domains:
            return self
        # Of a name that comes twice, only the later place's score is kept.
        stored = {place: name for name, place in {name: n for n, name in enumerate(self.domains)}.items()}
        prefixes = OF_DOMAIN, VALIDATION + OF_DOMAIN
        metrics = {name: value for name, value in self.metrics.items() if not name.startswith(prefixes)}
        for place, name in enumerate(names):
            for prefix in prefixes:
                metrics[prefix + name] = self.metrics.get(prefix + stored[place]) if place in stored else None
        return replace(self, metrics=metrics, domains=names)


def mixed_marks(results: Iterable[StoredResult]) -> list[str]:
    """Return the marks of a value that is made from these results."""
    origins = {result.origin for result in results if result.status == "done"}
    revisions = {item for origin in origins for item in origin.revisions}
    marks = {
        MIXED_CODE: len({origin.edits for origin in origins}) > 1 or len(dict(revisions)) < len(revisions),
        MIXED_DEVICES: len({hardware for origin in origins for hardware in origin.hardware}) > 1,
    }
    versions = Counter(name for name, _ in {item for origin in origins for item in origin.libraries})
    marks |= {f"mixed versions of {printable(name)}": versions[name] > 1 for name in sorted(versions)}
    return [mark for mark, applies in marks.items() if applies]
