"""A user's file for `benchmarks.engine`: a backbone of any size, and trials that use no processor."""

import time

import torch
from torch import nn

import seqml


def wide(weights: int):
    """For images of 8 pixels."""
    return nn.Sequential(
        nn.Flatten(), nn.Linear(192, weights // 256), nn.ReLU(), nn.Linear(weights // 256, 64)
    )


class Sleeper(seqml.Protocol):
    """Takes ten steps a second. Its state is as large as so many weights with Adam's two moments."""

    class Options(seqml.ProtocolOptions):
        weights: int = 0
        length: int = 1
        label: int = 0

    def setup(self):
        self.state = torch.rand(3, self.options.weights)

    def steps(self):
        return self.options.length

    def step(self):
        time.sleep(0.1)
        return 1.0

    def score(self, split):
        return {"time": time.time()}
