"""Which revisions a trial uses, and whether this code would still give a stored result's numbers."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from seqml.config.keys import PARTS, flatten
from seqml.corrections import CORRECTIONS, revision
from seqml.plugins.registry import BUILT_IN, definition
from seqml.protocols.staged import ProtocolConfig
from seqml.runtime.seal import edits

OWNS_PARAMETERS = re.compile(r"\bnn\b(?!\.functional| import functional)|Parameter|requires_grad|deepcopy")
"""Matches any method that makes parameters, and some that do not, which only costs those a rerun."""


def parts(settings: Mapping[str, Any]) -> list[str]:
    """Those that a trial uses, going by its `nested` settings. A user's code is no part of seqml."""
    protocol, flat = settings.get("protocol"), flatten(settings)
    if protocol not in BUILT_IN["protocol"]:
        return ["own protocol"]
    used = ["sampling", "decoding", f"network {protocol}", f"protocol {protocol}"]
    named = [(kind, flat.get(kind)) for kind in PARTS]
    named += [("augment", name) for name in flat.get("augment", ())]
    used += [part for part, applies in _cases(flat).items() if applies]
    # The backbone conv is the protocol's network.
    return used + [f"{kind} {name}" for kind, name in named if name in BUILT_IN[kind] and name != "conv"]


def _cases(flat: Mapping[str, Any]) -> dict[str, bool]:
    """The parts that only some settings of a network or method use, and whether these do."""
    backbone, trains = flat.get("backbone", "conv"), flat.get("backbone.frozen") is False
    folds = backbone == "conv" and flat.get("trunk_norm") != "none"
    return {
        "backbone statistics": trains and (":" in backbone or flat.get("bn_eval") == "running"),
        "method anchored-er with dropout": flat.get("method") == "anchored-er"
        and bool(flat.get("backbone.dropout")),
        "folding in TF32": folds and flat.get("precision", "fp32") != "fp32",
    }


def revisions(config: ProtocolConfig) -> dict[str, int]:
    used = parts(config.nested())
    for kind in (kind for kind in ("learner", "method", "inner") if kind in config.plugins.sources):
        users_class = config.definition(kind)
        used += [
            f"{kind} {name}" for name in BUILT_IN[kind] if issubclass(users_class, definition(kind, name))
        ]
    if "method" in config.plugins.programs and OWNS_PARAMETERS.search(config.plugins.programs["method"].text):
        used.append("method parameters")
    if "method" in config.plugins.sources and vars(config.definition("method")).get("plain_first_domain"):
        used.append("method first domain")
    return {part: revision(part) for part in used}


def has_other_weights(provenance: Mapping[str, Any], config: ProtocolConfig) -> bool:
    """Whether a result or checkpoint began from other weights than its backbone loads now."""
    then, now = provenance.get("loaded"), config.plugins.loaded
    return bool(then and now and then != now.digest)


def why_stale(provenance: Mapping[str, Any], config: ProtocolConfig) -> Iterator[str]:
    """Each reason why this code may not give the numbers of a result or checkpoint."""
    if provenance["edits"] != edits():
        yield "this checkout of seqml/ is edited" if edits() else "an edited checkout of seqml/ was used"
    if (loaded := config.plugins.loaded) and not loaded.constant and not provenance.get("loaded"):
        yield "the weights that its backbone loaded were not recorded, and may have changed"
    for part, now in revisions(config).items():
        then = provenance["revisions"].get(part, 1)
        if then > now:
            yield f"{part} had revision {then}, from a newer seqml"
        for number in range(then + 1, now + 1):
            yield f"{part} is corrected in revision {number}: {CORRECTIONS[part][number - 2]}"
