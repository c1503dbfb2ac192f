"""The settings of `protocol: domains`, and the stages and evaluations that follow from them."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import model_validator

from seqml.config.data_options import parse
from seqml.config.few_shot import LearningConfig, Names, Rotations
from seqml.config.fields import Count, Distinct, Size, choices
from seqml.config.keys import SHAPE
from seqml.data.dataset import Dataset, scored
from seqml.data.names import sort_key
from seqml.data.overlap import seen_in
from seqml.data.sources.synthetic import SYNTHETIC
from seqml.errors import InputError
from seqml.methods.base import Method
from seqml.methods.memory import MemoryOptions
from seqml.plugins.registry import BUILT_IN, definition
from seqml.protocols.data_checks import check_episodes
from seqml.protocols.episodic import IMAGES, PIXELS, EpisodicConfig, check_size
from seqml.protocols.staged import UNNAMED, Datasets, Stage, StagedProtocol

START, LEARN, END = "start", "learn", "end"
"""A stage's name is one of these, with a domain's position. The last is the method's `end_domain`."""

Row = tuple[str, str, list[int | None]]
"""The name of a score, its split, and positions among the data sets, with None for one that is left out."""


class DomainsConfig(LearningConfig, EpisodicConfig):
    """A learner may change the defaults."""

    DECIDING = ("protocol", "learner", "method")
    STAGE_KEYS = (
        *("steps", "domain_steps", "eval_tasks", *SHAPE.values()),
        *("unseen", "forward", "score_every", "test_domain"),
    )

    protocol: Literal["domains"] = "domains"
    unseen: Annotated[Names, Distinct] = ()
    forward: bool = False
    score_every: Size = 1
    eval_tasks: Count = 750
    test_domain: Literal["known", "hidden"] = "known"

    @classmethod
    def defaults(cls, flat: Mapping[str, Any], plugins: Any) -> dict[str, Any]:
        of_learner = plugins.definition("learner", flat.get("learner", "protonet")).defaults
        applying = {key: value for key, value in of_learner.items() if key in cls.keys(flat)}
        return super().defaults({**applying, **flat}, plugins) | applying

    @model_validator(mode="after")
    def _fits(self) -> Self:
        self.check_side(self.depth + (self.heads != "none"))
        if self.eval_ways != self.ways and self.definition("learner").fixed_ways:
            raise ValueError(
                f"eval_ways: the last layer of {self.learner} has {self.ways} ways, so it must equal `ways`"
            )
        if self.domain_steps:
            self._check_domain_steps()
        return self

    def _check_domain_steps(self) -> None:
        names = dict.fromkeys([*self.domains, *(parse(name)[0] for name in self.domains)])
        for name in self.domain_steps:
            if name not in names:
                raise ValueError(
                    f"domain_steps: {name!r:.80} is none of the domains. {choices(name, names):.300}"
                )

    @property
    def routes(self) -> bool:
        """Whether scoring has to choose among the domains. Hidden boundaries leave nothing to choose."""
        return self.test_domain == "hidden" and self.boundaries == "known"

    def for_learning(self, on_other_key: Callable[[], None]) -> LearningConfig:
        """Return the settings without those of evaluation. Reading one all the same calls `on_other_key`."""

        def read_other(name: str) -> Any:
            value = getattr(self, name)
            on_other_key()
            return value

        values = {name: getattr(self, name) for name in LearningConfig.model_fields}
        if self.boundaries == "hidden":
            values |= {"domains": ("stream",), "steps": sum(self.lengths), "domain_steps": {}}
        return LearningConfig.model_construct(None, **values | {"read_other": read_other})

    def stages(self, datasets: Datasets) -> list[Stage]:
        method, data, count = self.definition("method"), self.data_keys(datasets), len(self.domains)
        # A subclass may do what its base does not, so it inherits no promise. A user's learner makes none.
        promised = vars(method).get("shares_beginnings") is True and "learner" not in self.plugins.sources
        ahead: Any = data[:count] if not promised else count if method.counts_domains else None
        lengths = self.lengths
        if self.boundaries == "hidden":
            ahead = [ahead, sum(lengths)]
        if not promised and self._unequal:
            ahead = [ahead, self.steps, lengths]
        stages = [Stage((START, 0))] if self.forward and self.ordered else []
        for domain in range(0 if self.ordered else count - 1, count):
            if domain == 0 and self._extensible():
                stages.append(Stage((LEARN, 0), [data[0], ahead], extensible_steps=lengths[0]))
            else:
                # A method may read `steps` itself.
                steps = self.steps if lengths[domain] == self.steps else [self.steps, lengths[domain]]
                stages.append(Stage((LEARN, domain), [data[domain], ahead, steps]))
            # A method may spare itself the work for a next domain, as EWC does.
            spares = domain == count - 1 and method.end_domain is not Method.end_domain
            stages.append(Stage((END, domain), [spares]))
        return stages

    @property
    def _unequal(self) -> bool:
        return any(length != self.steps for length in self.lengths)

    def _extensible(self) -> bool:
        """Whether the first domain's steps and curves are the same however many steps follow them."""
        own_code = self.plugins.sources.keys() & {"method", "learner"}
        reports = self.definition("method").report is not Method.report
        plain = self.schedule == "constant" and self.boundaries == "known"
        return self.trains and plain and self.ordered and not own_code and not reports

    def rows(self, stage: Stage, datasets: Datasets) -> Iterator[Row]:
        """Yield what is scored after a stage. BWT and FWT need the domain's own score and the next one's."""
        (kind, domain), count = stage.name, len(self.domains)
        rows: dict[str, range] = {}
        if kind == START:
            rows["forward_matrix"] = range(count)
        if kind == END:
            rows["matrix"] = range(domain + 1)
            if domain < count - 1 and self.forward:
                rows["forward_matrix"] = range(domain + 1, count)
            if domain == count - 1 and self.unseen:
                rows["unseen"] = range(count, len(self.datasets))
        whole = kind == START or domain == count - 1 or (domain + 1) % self.score_every == 0
        for name, positions in rows.items():
            # Unseen sets have no say in the domains' rows.
            sets = self.datasets if name == "unseen" else self.domains
            for part, prefix in scored(datasets[key] for key in sets).items():
                yield prefix + name, part, [n if whole or n - domain in (0, 1) else None for n in positions]

    def evaluations(self, stage: Stage, datasets: Datasets) -> dict[Hashable, Any]:
        """Each is a split and a position. All positions after the stage's domain have the same head."""
        data, (_, domain) = self.data_keys(datasets), stage.name
        routed = ["routed"] if self.routes else []
        return {
            (part, n): [part, data[n], min(n, domain + 1), self.eval_tasks, self.shape(part), *routed]
            for _, part, positions in self.rows(stage, datasets)
            for n in positions
            if n is not None
        }

    def metrics(self, scored: Sequence[str] = ()) -> dict[str, int]:
        metrics = {"acc": 1, "worst_acc": 1, **{f"acc.{name}": 1 for name in self.domains}}
        if self.ordered:
            metrics["learning_acc"] = 1
        if self.ordered and len(self.domains) > 1:
            metrics["bwt"] = 1
            if self.score_every == 1:
                metrics["forgetting"] = -1
            if self.forward:
                metrics["fwt"] = 1
        if self.unseen:
            metrics["unseen_acc"] = 1
        if self.routes:
            metrics["routing_acc"] = 1
        if self.definition("method").metrics is not Method.metrics:
            metrics[UNNAMED] = 1
        return metrics

    @property
    def datasets(self) -> tuple[str, ...]:
        return self.domains + self.unseen

    def rotations_of(self, dataset: Dataset) -> Rotations:
        """Among domains, only Omniglot gains rotated classes."""
        return dataset.published == "omniglot" and self.rotations

    @property
    def replayable(self) -> bool:
        steady = self.boundaries == "known" and not self.memory_size
        return super().replayable and self.learner in ("protonet", "anil") and steady

    @property
    def memory_size(self) -> int | None:
        """That of the method's reservoir, if it has one."""
        return self.options.memory_size if isinstance(self.options, MemoryOptions) else None

    def identifying(self) -> dict[str, Any]:
        """Data sets count by their content, so lengths count by their positions."""
        settings = {key: value for key, value in super().identifying().items() if key != "domain_steps"}
        settings |= {"domain_steps": self.lengths} if self._unequal else {}
        return settings | ({"unseen": len(self.unseen)} if self.unseen else {})

    def standardised(self) -> Self:
        pixels, count = self.pixels_of_an_episode, len(self.domains)
        check_size("pixels of one step", self.meta_batch * pixels, f"meta_batch x {PIXELS}")
        images = self.eval_tasks * self.eval_ways * (self.eval_shots + self.eval_queries)
        check_size("images of a domain's evaluation", images, f"eval_tasks x {IMAGES}")
        if self.memory_size:
            check_size("pixels of the memory", self.memory_size * pixels, f"method.memory_size x {PIXELS}")
        elif isinstance(self.options, MemoryOptions):
            remembered = self.options.memory_tasks * (count - 1) * pixels
            check_size("pixels of the memory", remembered, f"method.memory_tasks x past domains x {PIXELS}")
        self.check_weights(
            count if self.heads == "per_domain" else 1, 1, self.definition("learner").fixed_ways
        )
        if self.boundaries == "hidden":
            return self._as_one_stream()
        return self if self.ordered else self._sorted(_by_name)

    def _as_one_stream(self) -> Self:
        """A method that is not told of the domains has one head, and cannot be told of them in scoring."""
        if not (vars(self.definition("method")).get("task_free") and self.ordered):
            ours = [name for name in BUILT_IN["method"] if vars(definition("method", name)).get("task_free")]
            raise InputError(
                f"boundaries: {self.method} needs to know the domains. Hidden boundaries suit "
                f"{', '.join(ours)}, and a method of your own that sets `task_free = True`."
            )
        if isinstance(self.options, MemoryOptions) and not self.memory_size:
            raise InputError(
                f"method.memory_size: with hidden boundaries, {self.method} cannot keep episodes for each "
                "domain. Give the number of episodes to keep in all."
            )
        heads = "none" if self.heads == "none" else "shared"
        return self.model_copy(update={"heads": heads, "test_domain": "hidden"})

    def fitted(self, datasets: Datasets) -> Self:
        fitted = self.with_inputs(datasets)
        trained = ["train"] if self.trains or self.routes else []
        for name in self.domains:
            check_episodes(self, datasets[name], [*trained, *scored([datasets[name]])])
        for name in self.unseen:
            parts = scored(datasets[key] for key in self.datasets)
            self._check_unseen(name, parts, datasets)
            check_episodes(self, datasets[name], parts)
        renamable = any(not datasets[n].published and parse(n)[0] not in SYNTHETIC for n in self.domains)
        if self.unseen and renamable and not self.ordered:
            # The last domain's head scores the unseen ones, so no folder's name may decide which that is.
            return fitted._sorted(lambda name: self.data_key(datasets[name]))
        return fitted

    def _sorted(self, key: Callable[[str], Any]) -> Self:
        return self.model_copy(update={"domains": tuple(sorted(self.domains, key=key))})

    def _check_unseen(self, name: str, parts: Mapping[str, str], datasets: Datasets) -> None:
        for part in parts:
            if seen := seen_in(datasets[name], part, [datasets[domain] for domain in self.domains]):
                raise InputError(
                    f"unseen: {name} is trained on, as the domain {seen[0].name}: the domains have "
                    f"{seen[1]:.1%} of its {part} {datasets[name].kind}. Give some that no "
                    "domain has in any split, such as another slice of that data set with the same options."
                )

    def as_stored(self, settings: Mapping[str, Any]) -> Self:
        return self.model_copy(update={"domains": tuple(settings["domains"])})

    def protocol_class(self) -> type[StagedProtocol]:
        from seqml.protocols.domains.hidden_boundaries import HiddenBoundaries

        return HiddenBoundaries if self.boundaries == "hidden" else super().protocol_class()

    def load_model(self, weights: dict[str, Any], seed: int, domain: int | str | None, device: str) -> Any:
        from seqml.protocols.domains.model import DomainsModel

        return DomainsModel(self, weights, domain, device)


def _by_name(name: str) -> tuple[Any, ...]:
    base, options = parse(name)
    return sort_key(base), options.slice or (), name
