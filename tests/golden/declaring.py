"""A user's method that declares `plain_first_domain`, and whose own step differs there all the same."""

import seqml


class Declaring(seqml.Method):
    plain_first_domain = True

    def loss(self, batch):
        return self.learner.loss(batch) + self.trunk.square().sum()
