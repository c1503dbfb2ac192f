"""The settings of `protocol: tasks`."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import model_validator

from seqml.config.few_shot import Name, Names, Rotations, Schedule, Side
from seqml.config.fields import Count, Distinct, NonNegative, Positive, Size
from seqml.config.keys import SHAPE
from seqml.data.dataset import Dataset, scored
from seqml.errors import InputError
from seqml.protocols.data_checks import check_episodes
from seqml.protocols.episodic import PIXELS, EpisodicConfig, check_size
from seqml.protocols.staged import Datasets, Stage

EXACT = ("prototypes", "gemcl", "ridge")
"""These inner learners take no gradient steps, so their meta-gradient is exact."""
NARROWER = {
    "protocol tasks with labels shared": "disjoint_classes",
    "inner sgd, in scoring": "eval_lr_scale",
    "init meta with inner sgd or your own": "meta_gradient",
    "init meta, but for meta_gradient reptile": "objective",
}
"""The keys that `keys` leaves out of some trials, by what they are settings of."""


class TasksConfig(EpisodicConfig):
    """With `init: random`: the network and its evaluation, without meta-training."""

    DECIDING = ("protocol", "init")
    STAGE_KEYS = ("steps", "eval_length", "eval_runs", "score_every", "eval_lr_scale", *SHAPE.values())

    protocol: Literal["tasks"] = "tasks"
    init: Literal["meta", "random"] = "random"
    dataset: Name = "omniglot"
    ways: Size = 5
    shots: Size = 10
    image_size: Side = 28
    rotations: Rotations = False
    inner: str = "sgd"
    labels: Literal["shared", "growing"] = "shared"
    disjoint_classes: bool = False
    eval_ways: Size
    eval_length: Size = 100
    eval_runs: Count = 20
    score_every: Size = 1
    eval_lr_scale: NonNegative = 1.0

    @classmethod
    def keys(cls, flat: Mapping[str, Any]) -> set[str]:
        inner = flat.get("inner", "sgd")
        idle = {
            "disjoint_classes": flat.get("labels") == "growing",
            "eval_lr_scale": inner != "sgd",
            "meta_gradient": inner in EXACT,
            "objective": inner not in EXACT and flat.get("meta_gradient") == "reptile",
        }
        return {key for key in super().keys(flat) if not idle.get(key)}

    @model_validator(mode="after")
    def _fits(self) -> Self:
        self.check_side(self.depth)
        for key in ("ways", "eval_ways"):
            if getattr(self, key) == 1 and not self.growing:
                raise ValueError(f"{key}: should be 2 or more. Tasks of one class need `labels: growing`")
        return self

    @property
    def growing(self) -> bool:
        return self.labels == "growing"

    @property
    def disjoint(self) -> bool:
        """Whether no class comes twice in a sequence."""
        return self.disjoint_classes or self.growing

    @property
    def is_plain_sgd(self) -> bool:
        """Whether it learns and meta-learns as SeqFOMAML does."""
        if self.inner != "sgd" or self.growing or getattr(self, "meta_gradient", "first") != "first":
            return False
        changed = self.part_options["inner"].model_dump(exclude_defaults=True)
        return changed.keys() <= {"inner_steps", "inner_lr"}

    @property
    def has_papers_parts(self) -> bool:
        return super().has_papers_parts and self.is_plain_sgd

    @property
    def fits_decay(self) -> bool:
        """Tau needs every score, and a chance level that stays."""
        return self.score_every == 1 and not self.growing

    @property
    def datasets(self) -> tuple[str, ...]:
        return (self.dataset,)

    def rotations_of(self, dataset: Dataset) -> Rotations:
        return self.rotations

    def stages(self, datasets: Datasets) -> list[Stage]:
        return [Stage("start")]

    def evaluations(self, stage: Stage, datasets: Datasets) -> dict[Hashable, Any]:
        """Each run of each split is one. Their matrices are too large to store."""
        return {
            (part, run): None for part in scored([datasets[self.dataset]]) for run in range(self.eval_runs)
        }

    def metrics(self, scored: Sequence[str] = ()) -> dict[str, int]:
        metrics = {"acc": 1, "learning_acc": 1, "worst_acc": 1}
        if self.eval_length >= 2:
            metrics |= {"bwt": 1, "forgetting": -1} if self.score_every == 1 else {"bwt": 1}
        if self.eval_length >= 3 and self.fits_decay:
            metrics["tau"] = 1
        return metrics

    def standardised(self) -> Self:
        images = self.eval_ways * (self.eval_shots + self.eval_queries)
        pixels = self.eval_length * images * self.image_size**2
        check_size("pixels of one evaluation sequence", pixels, f"eval_length x {PIXELS}")
        entries = self.eval_runs * self.eval_length**2
        check_size("entries of the score matrices", entries, "eval_runs x eval_length^2")
        self.check_weights(heads=1, head_layers=0, linear=True)
        return self

    def fitted(self, datasets: Datasets) -> Self:
        fitted, dataset = self.with_inputs(datasets), datasets[self.dataset]
        lengths = self._length_keys(dataset)
        check_episodes(self, dataset, lengths)
        for part, key in lengths.items() if self.disjoint else ():
            length, ways, classes = getattr(self, key), self.shape(part)["ways"], self.classes(dataset, part)
            if classes < length * ways and not (self.growing and part == "val"):
                cause = "`labels: growing`" if self.growing else "disjoint_classes"
                may_turn = dataset.kind == "images" and not self.rotates(dataset, part)
                turns = " `rotations: true` gives four times as many." if may_turn else ""
                raise InputError(
                    f"{cause} needs {length * ways} classes for {key} {length} at {ways} "
                    f"ways, but the {part} split of {dataset.name} has only {classes}.{turns}"
                )
        return fitted

    def _length_keys(self, dataset: Dataset) -> dict[str, str]:
        """Return the splits that it uses, each with the key of its sequences' length."""
        return dict.fromkeys(reversed(scored([dataset])), "eval_length")

    def load_model(self, weights: dict[str, Any], seed: int, domain: int | str | None, device: str) -> Any:
        from seqml.protocols.tasks.model import TasksModel

        return TasksModel(self, weights, domain, device)


class MetaConfig(TasksConfig):
    """With meta-training, by default SeqFOMAML."""

    init: Literal["meta", "random"] = "meta"
    meta_gradient: Literal["first", "second", "reptile"] = "first"
    length: Size = 10
    objective: Literal["both", "final"] = "both"
    steps: Count = 10_000
    meta_batch: Size = 5
    lr: Positive = 1e-3
    schedule: Schedule = "constant"
    weight_decay: NonNegative = 0.0
    augment: Annotated[Names, Distinct] = ()

    def stages(self, datasets: Datasets) -> list[Stage]:
        data = self.data_keys(datasets)
        if self.schedule == "constant":
            return [Stage("meta-training", reads=data, extensible_steps=self.steps)]
        return [Stage("meta-training", reads=[data, self.steps])]

    def standardised(self) -> Self:
        if self.ways * self.length == 1:
            raise InputError("length: a sequence of one class has nothing to tell apart")
        if self.meta_gradient == "reptile":
            options = dict(self.part_options["inner"])
            if (self.inner, options.get("adapt"), options.get("rates")) != ("sgd", "all", "fixed"):
                raise InputError(
                    "meta_gradient: reptile meta-learns only what the inner loop moves, so it needs the "
                    "inner learner sgd, on all weights and at a fixed rate"
                )
        pixels = self.meta_batch * self.length * self.pixels_of_an_episode
        check_size("pixels of one step", pixels, f"meta_batch x length x {PIXELS}")
        return super().standardised()

    def _length_keys(self, dataset: Dataset) -> dict[str, str]:
        return {"train": "length", **super()._length_keys(dataset)}
