"""A user's method with a parameter of its own."""

from torch import nn

import seqml


class Heated(seqml.Method):
    def setup(self):
        self.heat = nn.Parameter(self.trunk.new_ones(()))

    def loss(self, batch):
        return self.learner.cross_entropy(self.logits(batch) * self.heat)
