"""Prototypes: each class keeps its mean embedding, and a logit is minus the squared distance to it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from seqml.deferred import torch
from seqml.inner.base import InnerLearner, padded

if TYPE_CHECKING:
    from torch import Tensor

    State = dict[str, Tensor]


class Prototypes(InnerLearner):
    """The state has a row for each class. Under shared labels, a label scores as the best of its classes."""

    def start(self) -> State:
        return {"label": self.zeros(0).long(), "count": self.zeros(0, 1), "mean": self.zeros(0, self.size)}

    def learn(self, state: State, inputs: Tensor, labels: Tensor) -> State:
        h, (present, members) = self.embed(inputs), labels.unique(return_inverse=True)
        rows = present if self.growing else len(state["label"]) + torch.arange(len(present)).to(present)
        state = {name: padded(table, int(rows.max()) + 1) for name, table in state.items()}
        before = {name: table[rows] for name, table in state.items()}
        belongs = torch.nn.functional.one_hot(members).T.to(h)
        after = self.merged_statistics(before, h, belongs) | {"label": present}
        return {name: table.index_copy(0, rows, after[name]) for name, table in state.items()}

    def merged_statistics(self, before: State, h: Tensor, belongs: Tensor) -> State:
        """Return some classes' statistics with further embeddings. `belongs` is (classes, embeddings)."""
        count = before["count"] + belongs.sum(1, keepdim=True)
        return {"count": count, "mean": (before["count"] * before["mean"] + belongs @ h) / count}

    def predict(self, state: State, inputs: Tensor) -> Tensor:
        scores, labels = self.scores(state, self.embed(inputs)), state["label"]
        if self.growing:
            return scores
        best = scores.new_full((len(scores), int(labels.max()) + 1), -torch.inf)
        return best.scatter_reduce(1, labels.expand_as(scores), scores, "amax")

    def scores(self, state: State, h: Tensor) -> Tensor:
        """Return each embedding's score for each class."""
        mean = state["mean"]
        return 2 * h @ mean.T - mean.square().sum(1) - h.square().sum(1, keepdim=True)
