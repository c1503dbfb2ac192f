"""A learner: a query's logit is its cosine with the class mean, times a scale that each head learns."""

import torch.nn.functional as F
from pydantic import Field

import seqml


class Cosine(seqml.Learner):
    class Options(seqml.LearnerOptions):
        scale: float = Field(10.0, gt=0)

    def initial_weights(self, size, rng):
        return {"scale": self.options.scale}

    def logits(self, embedded):
        prototypes = embedded.support.unflatten(1, (self.config.ways, self.config.shots)).mean(2)
        cosines = F.normalize(embedded.query, dim=2) @ F.normalize(prototypes, dim=2).mT
        return self.weights(embedded)["scale"] * cosines
