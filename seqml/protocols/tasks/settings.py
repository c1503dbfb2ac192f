"""The settings of `protocol: tasks`."""

from collections.abc import Hashable, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import model_validator

from seqml.config.few_shot import Name, Names, Schedule, Side
from seqml.config.fields import Count, Distinct, NonNegative, Positive, Size
from seqml.config.keys import SHAPE
from seqml.data.dataset import Dataset, scored
from seqml.errors import InputError
from seqml.protocols.data_checks import check_episodes
from seqml.protocols.episodic import PIXELS, EpisodicConfig, check_size
from seqml.protocols.staged import Datasets, Stage


class TasksConfig(EpisodicConfig):
    """With `init: random`: the network and its evaluation, without meta-training."""

    DECIDING = ("protocol", "init")
    STAGE_KEYS = ("steps", "eval_length", "eval_runs", *SHAPE.values())

    protocol: Literal["tasks"] = "tasks"
    init: Literal["meta", "random"] = "random"
    dataset: Name = "omniglot"
    shots: Size = 10
    image_size: Side = 28
    rotations: bool = False
    inner_steps: Size = 5
    inner_lr: NonNegative = 0.01
    disjoint_classes: bool = False
    eval_length: Size = 100
    eval_runs: Count = 20

    @model_validator(mode="after")
    def _fits(self) -> Self:
        self.check_side(self.depth)
        if self.eval_ways != self.ways:
            raise ValueError(f"eval_ways: the last layer has {self.ways} ways, so it must equal `ways`")
        return self

    @property
    def datasets(self) -> tuple[str, ...]:
        return (self.dataset,)

    def rotates(self, dataset: Dataset) -> bool:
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
            metrics |= {"bwt": 1, "forgetting": -1}
        if self.eval_length >= 3:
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
        dataset = datasets[self.dataset]
        lengths = self._length_keys(dataset)
        check_episodes(self, dataset, lengths)
        for part, key in lengths.items() if self.disjoint_classes else ():
            length, classes = getattr(self, key), self.classes(dataset, part)
            if classes < length * self.ways:
                turns = "" if self.rotations else " `rotations: true` gives four times as many."
                raise InputError(
                    f"disjoint_classes needs {length * self.ways} classes for {key} {length} at {self.ways} "
                    f"ways, but the {part} split of {dataset.name} has only {classes}.{turns}"
                )
        return self

    def _length_keys(self, dataset: Dataset) -> dict[str, str]:
        """Return the splits that it uses, each with the key of its sequences' length."""
        return dict.fromkeys(reversed(scored([dataset])), "eval_length")

    def load_model(self, weights: dict[str, Any], seed: int, domain: int | str | None, device: str) -> Any:
        from seqml.protocols.tasks.model import TasksModel

        return TasksModel(self, weights, domain, device)


class MetaConfig(TasksConfig):
    """SeqFOMAML."""

    init: Literal["meta", "random"] = "meta"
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
        pixels = self.meta_batch * self.length * self.pixels_of_an_episode
        check_size("pixels of one step", pixels, f"meta_batch x length x {PIXELS}")
        return super().standardised()

    def _length_keys(self, dataset: Dataset) -> dict[str, str]:
        return {"train": "length", **super()._length_keys(dataset)}
