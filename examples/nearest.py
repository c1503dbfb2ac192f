"""An inner learner that keeps every embedding, and scores a label by a soft vote of its nearest ones."""

import torch
from torch import nn

import seqml


class Nearest(seqml.InnerLearner):
    class Options(seqml.InnerOptions):
        scale: float = 10.0

    def setup(self):
        self.scale = nn.Parameter(torch.tensor(self.options.scale))

    def start(self):
        return self.zeros(0, self.size), self.zeros(0).long()

    def learn(self, state, inputs, labels):
        keys, owners = state
        return torch.cat([keys, nn.functional.normalize(self.embed(inputs))]), torch.cat([owners, labels])

    def predict(self, state, inputs):
        keys, owners = state
        votes = (self.scale * nn.functional.normalize(self.embed(inputs)) @ keys.T).exp()
        return self.zeros(len(inputs), int(owners.max()) + 1).index_add(1, owners, votes).log()
