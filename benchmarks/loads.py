"""A user's file for `benchmarks.engine`: a backbone of any size, and trials that use no processor."""

import time

import torch
from torch import nn

import seqml


def wide(weights: int):
    """For images of 8 pixels. Its layers have the size of a ViT-B's largest."""
    pairs = [(nn.Linear(768, 3072), nn.Linear(3072, 768)) for _ in range(round(weights / (2 * 768 * 3072)))]
    return nn.Sequential(nn.Flatten(), nn.Linear(192, 768), *(layer for pair in pairs for layer in pair))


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
