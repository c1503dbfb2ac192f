"""The tiny network as stock modules, and sequences as plain tensors."""

import torch
import torch.nn.functional as F
from torch import nn

from benchmarks import plain
from seqml.rng import generator
from tests import tiny


def backbone(run):
    """A copy of `conv`. Under growing labels it has running statistics, which are still fresh."""
    layers = plain.classifier(1, 9, 4, 2, 3)[:-1]
    if run.config.growing:
        layers[1], layers[5] = nn.BatchNorm2d(4, eps=1e-3), nn.BatchNorm2d(4, eps=1e-3)
    return tiny.fill(layers, run.phi[: len(run.network.backbone.weights)])


def labels(run, images, task):
    ways = run.config.ways
    return plain.labels(images, ways) + (task * ways if run.config.growing else 0)


def first_test_sequence(run):
    sampler, config = run.samplers["test"], run.config
    index = sampler.indices(generator("evaluation", "test", 0), config.eval_length, config.growing)
    return sampler.divide(sampler.items(torch.from_numpy(index)), None, 0)


def objective(run, query, logits_after):
    """`logits_after(t)` gives a function of a task's number, and is called for each t in turn."""
    now, length = 0, len(query)
    for t in range(length):
        logits = logits_after(t)
        now = now + F.cross_entropy(logits(t), labels(run, query[t], t))
    end = sum(F.cross_entropy(logits(i), labels(run, query[i], i)) for i in range(length))
    return (end + (now if run.config.objective == "both" else 0)) / length


def flat(tensors):
    return torch.cat([tensor.flatten() for tensor in tensors])
