"""A method: while a domain is learned, the previous network's head should answer as that network did."""

import torch.nn.functional as F
from pydantic import Field

import seqml


class Distil(seqml.Method):
    class Options(seqml.MethodOptions):
        weight: float = Field(1.0, ge=0)
        temperature: float = Field(2.0, gt=0)

    def setup(self):
        self.teacher = None

    def loss(self, batch):
        loss = self.learner.loss(batch)
        if self.teacher is None:
            return loss
        heat = self.options.temperature
        wanted = (self.teacher.logits(batch) / heat).softmax(2).flatten(0, 1)
        found = (self.logits(batch, self.teacher.domain, track=False) / heat).log_softmax(2).flatten(0, 1)
        return loss + self.options.weight * heat**2 * F.kl_div(found, wanted, reduction="batchmean")

    def end_domain(self):
        self.previous, self.teacher = self.teacher, self.snapshot()

    def metrics(self):
        """How far the last domain moved the backbone."""
        return {"drift": (self.trunk - self.previous.trunk).norm()} if self.previous else {}
