"""A trial's training in stages, each under a hash of all that decides it, so that trials can share them.

A stage ends with a domain's last step, before `end_domain`, or with the last meta-step of `tasks`.
"""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from seqml.corrections import revision
from seqml.data.dataset import Dataset, scored
from seqml.oldconfig import SHAPE, Config, DomainsConfig, MetaConfig
from seqml.runtime.identity import data_key, digest, identifying
from seqml.runtime.revisions import revisions
from seqml.runtime.seal import edits

EVALUATION = ("eval_tasks", "eval_length", "eval_runs", *SHAPE.values(), "unseen", "forward", "score_every")
"""The keys that decide no training."""

Place = tuple[str, int]
"""A line, and a number of steps."""
Score = tuple[str, int]
"""A split, and a position among the trial's data sets."""
Row = Sequence[int | None]
"""Such positions, with None for one that is not scored."""


@dataclass(frozen=True)
class Stage:
    line: str
    steps: int
    extensible: bool = False
    """Whether its line is the same for any `steps`, so that a shorter stage is its beginning."""
    alike: str | None = None
    """The built-in methods' line, which a user's method may start from, and never saves a state in."""
    scorer: str | None = None
    """With `alike`, a hash of what the method's `end_domain` and `scoring` may go by."""
    scores: Mapping[Score, str] = field(default_factory=dict)
    """The accuracies that are taken at its end, each with a hash of what decides it beside the stage."""

    @property
    def place(self) -> Place:
        return self.line, self.steps

    @property
    def lines(self) -> tuple[str, ...]:
        return (self.line, self.alike) if self.alike else (self.line,)

    def begins_with(self, line: str, steps: int) -> bool:
        return line in self.lines and (steps == self.steps or (self.extensible and steps < self.steps))


@dataclass(frozen=True)
class SavedStage:
    """What is known of a stage on one kind of machine, on its way to or from the store."""

    line: str
    steps: int
    setup: str
    state: bytes | None = field(default=None, repr=False)
    scores: Mapping[str, float] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return f"{self.line}/{self.steps}-{self.setup}"


@dataclass(frozen=True)
class Offer:
    """The stored stages that a trial may start from, and the places at which it is to save further ones."""

    stored: Sequence[SavedStage] = ()
    wanted: Collection[Place] = ()


def declares(config: DomainsConfig, name: str) -> bool:
    """A subclass may do what its base does not, so it inherits no declaration."""
    return vars(config.definition("method")).get(name) is True


def starts_plainly(config: DomainsConfig) -> bool:
    return config.ordered and declares(config, "plain_first_domain")


def rows(config: DomainsConfig, domain: int) -> dict[str, Row]:
    """The scores that are taken after this domain. BWT and FWT need its own and the next domain's."""
    count = len(config.domains)
    whole = domain == count - 1 or (domain + 1) % config.score_every == 0
    found = {"matrix": range(domain + 1)}
    if domain < count - 1 and config.forward:
        found["forward_matrix"] = range(domain + 1, count)
    if domain == count - 1 and config.unseen:
        found["unseen"] = range(count, len(config.datasets))
    return {name: [n if whole or n - domain in (0, 1) else None for n in row] for name, row in found.items()}


def scored_splits(config: DomainsConfig, datasets: Mapping[str, Dataset], row: str) -> dict[str, str]:
    """The splits of one of `rows`, with their prefixes. Unseen sets have no say in the domains' rows."""
    return scored(datasets[name] for name in (config.datasets if row == "unseen" else config.domains))


def stages(config: Config, seed: int, datasets: Mapping[str, Dataset]) -> list[Stage]:
    found = trainings(config, seed, datasets)
    if not isinstance(config, DomainsConfig):
        return found
    data = [data_key(config, datasets[name]) for name in config.datasets]

    def scores(stage: Stage, domain: int) -> dict[Score, str]:
        return {
            (part, n): digest(
                [stage.scorer, part, data[n], min(n, domain + 1), config.eval_tasks, config.shape(part)]
            )
            for row, positions in rows(config, domain).items()
            for part in scored_splits(config, datasets, row)
            for n in positions
            if n is not None
        }

    first = len(config.domains) - len(found)
    return [replace(stage, scores=scores(stage, domain)) for domain, stage in enumerate(found, first)]


def trainings(config: Config, seed: int, datasets: Mapping[str, Dataset]) -> list[Stage]:
    """The stages without their `scores`, whose number grows with the square of the domains'."""
    if not isinstance(config, MetaConfig | DomainsConfig):
        return []
    data = [data_key(config, datasets[name]) for name in config.datasets]
    settings = _training(config, data) | {"seed": seed}
    extensible = config.schedule == "constant"
    if isinstance(config, MetaConfig):
        settings = _without(settings, lambda key: key == "steps" and extensible)
        return [Stage(digest([settings, data]), config.steps, extensible)]
    count, programs = len(config.domains), config.supplied.programs
    own = programs.get("learner")
    curious = own and re.search(r"\.(domains|datasets|method|steps)\b|config\.options", own.text)
    # A user's learner may draw each head's weights from a global generator.
    settings |= {"count": count} if own or config.definition("method").counts_domains else {}
    foresees = curious or not declares(config, "shares_beginnings")
    common, found = digest(settings), []
    for domain in range(0 if config.ordered else count - 1, count):
        line = digest([common, data[: count if foresees else domain + 1], domain])
        if domain > 0 or curious or not starts_plainly(config):
            found.append(Stage(line, config.steps))
            continue
        plain = _without(settings, lambda key: key.startswith("method") or (key == "steps" and extensible))
        ours = digest([plain, data[0], revision("method sequential")])
        if "method" in programs:
            found.append(Stage(digest([ours, programs["method"].text]), config.steps, extensible, ours, line))
        else:
            found.append(Stage(ours, config.steps, extensible))
    return found


def _training(config: Config, data: list[Any]) -> dict[str, Any]:
    """What decides its training, but for the seed and the domains. A user's code counts by what it does."""
    programs, settings = config.supplied.programs, identifying(config)
    settings = _without(settings, lambda key: key in EVALUATION or key.endswith(" source"))
    for key, program in programs.items():
        settings[key] = [re.sub(r"^.*:", ":", name) for name in _listed(settings[key])], program.text
    text = "\n".join(programs[key].text for key in ("learner", "method") if key in programs)
    if text and isinstance(config, DomainsConfig):
        # Code that names an evaluation key may train by it. A module's `forward` is called, and is no key.
        settings |= {
            key: getattr(config, key) for key in ("eval_tasks", "score_every", *SHAPE.values()) if key in text
        }
        settings |= (
            {"unseen": data[len(config.domains) :]} if re.search(r"\.(unseen|datasets)\b", text) else {}
        )
        settings |= {"forward": config.forward} if re.search(r"\.forward\b(?!\()", text) else {}
    if loaded := config.supplied.loaded:
        settings["loaded"] = loaded.digest
    corrected = {f"{part} revision": number for part, number in revisions(config).items() if number > 1}
    return settings | corrected | {"edits": edits()}


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _without(settings: Mapping[str, Any], unwanted: Callable[[str], bool]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if not unwanted(key)}
