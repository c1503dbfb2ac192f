"""Which metrics a trial will have, and so what a search may go by."""

from collections.abc import Sequence
from contextlib import suppress

from seqml.config.fields import choices
from seqml.errors import InputError
from seqml.protocols.staged import UNNAMED, ProtocolConfig
from seqml.runtime.rehearsal import check_parts
from tune.records.metrics import OF_DOMAIN, Metric, Stated, get_metric, parse_objective
from tune.spec.search import objective_choices

NEEDS = {
    "forgetting": "It needs a sequence, and `score_every: 1`.",
    "tau": "It needs 3 tasks or more under `protocol: tasks`, with shared labels and `score_every: 1`.",
    "fwt": "It needs `forward: true`.",
    "unseen_acc": "It needs `unseen` domains.",
    "routing_acc": "It needs `test_domain: hidden`, with known boundaries.",
}
UNREHEARSED = "The protocol cannot be tried on this machine, so its leading metric is not known."


def stated_metrics(config: ProtocolConfig) -> Stated:
    """Return the metrics of a user's protocol, whose names its rehearsal tells."""
    if "protocol" not in config.plugins.sources:
        return None
    scored: list[str] = []
    with suppress(InputError):  # The plan refuses it later, and `seqml train` shows the error itself.
        scored = check_parts(config, {})
    return config.metrics(scored)


def leading_metric(config: ProtocolConfig, stated: Stated) -> Metric | None:
    """Return the leading metric, or None if only a trial can tell."""
    first = next(iter(stated or config.metrics()))
    return None if first == UNNAMED else get_metric(first, stated)


def has_metric(config: ProtocolConfig, stated: Stated, name: str) -> bool:
    wanted, names = get_metric(name, stated), stated or config.metrics()
    return wanted.name in names or (UNNAMED in names and not wanted.built_in)


def objectives(written: Sequence[str], probes: Sequence[ProtocolConfig]) -> tuple[str, ...]:
    """Return those that all of a cell's points have or, if none is written, that of the leading metric."""
    stated = stated_metrics(probes[0])
    lead = leading_metric(probes[0], stated)
    if not written:
        return (lead.objective,) if lead else ()
    kept = []
    for objective in written:
        name = parse_objective(objective)[0]
        if all(has_metric(probe, stated, name) for probe in probes):
            kept.append(objective)
        if objective in kept or stated is None:
            _check_spelling(objective, get_metric(name, stated))
    if not kept:
        advice = f" Add {lead.objective}." if lead and stated is None else ""
        raise InputError(f"search.maximize: {explain_missing('this cell has no', written, stated)}{advice}")
    return tuple(kept)


def _check_spelling(objective: str, metric: Metric) -> None:
    name, sign = parse_objective(objective)
    advised = f"-{metric.validation}" if sign < 0 else metric.objective
    if name != metric.validation:
        seen = "classes" if metric.built_in else "scores"
        raise InputError(f"search.maximize: a search sees validation {seen} only. Write {advised}")
    if objective != advised:
        raise InputError(
            f"search.maximize: lower is better for {name}. Write {advised}: a leading minus minimises"
        )


def explain_missing(who: str, written: Sequence[str], stated: Stated) -> str:
    """Say what these objectives need. A name that seqml does not know may as well be misspelt."""
    names = [parse_objective(objective)[0] for objective in written]
    first = get_metric(names[0])
    if stated is not None:
        advice = choices(names[0], [get_metric(name, stated).objective for name in stated])
    elif first.undirected:
        advice = objective_choices(names[0])
    elif first.name.startswith(OF_DOMAIN):
        advice = "Spell the domain as `domains` does."
    else:
        advice = NEEDS.get(first.name, "")
    return f"{who} {' or '.join(names)}. {advice}".rstrip()
