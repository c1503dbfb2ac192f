"""The two papers' training loops as a researcher would write them, with stock PyTorch modules.

The benchmarks' baseline and the tests' reference. It shares no code with seqml.
"""

import copy
import random

import torch
import torch.nn.functional as F
from torch import nn


def labels(images, ways):
    return torch.arange(ways, device=images.device).repeat_interleave(images.shape[-4] // ways)


def sample(data, count, ways, shots, queries):
    """Support and query images, (count, n, C, H, W), from float `data`, (classes, images, C, H, W)."""
    support, query = [], []
    for _ in range(count):
        classes = torch.tensor(random.sample(range(len(data)), ways))
        images = torch.tensor([random.sample(range(data.shape[1]), shots + queries) for _ in range(ways)])
        episode = data[classes[:, None], images]
        support.append(episode[:, :shots].flatten(0, 1))
        query.append(episode[:, shots:].flatten(0, 1))
    return torch.stack(support), torch.stack(query)


def classifier(channels, side, filters, depth, ways):
    layers = []
    for layer in range(depth):
        conv = nn.Conv2d(filters if layer else channels, filters, 3, padding=1)
        layers += [
            conv,
            nn.BatchNorm2d(filters, eps=1e-3, track_running_stats=False),
            nn.ReLU(),
            nn.MaxPool2d(2),
        ]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(filters * (side >> depth) ** 2, ways))


def learn_task(model, support, ways, steps, rate):
    sgd = torch.optim.SGD(model.parameters(), lr=rate)
    target = labels(support, ways)
    for _ in range(steps):
        sgd.zero_grad()
        F.cross_entropy(model(support), target).backward()
        sgd.step()


def seqfomaml_step(model, adam, sequences, ways, steps, rate, both=True):
    """One meta-step on `sequences`, each a pair of supports and queries with one row for each task."""
    total = [torch.zeros_like(weight) for weight in model.parameters()]

    def add_query_gradient(learner, query, share):
        loss = F.cross_entropy(learner(query), labels(query, ways))
        for part, gradient in zip(total, torch.autograd.grad(loss, list(learner.parameters())), strict=True):
            part.add_(gradient, alpha=share)

    for supports, queries in sequences:
        learner = copy.deepcopy(model)
        share = 1 / (len(supports) * len(sequences))
        for support, query in zip(supports, queries, strict=True):
            learn_task(learner, support, ways, steps, rate)
            if both:
                add_query_gradient(learner, query, share)
        for query in queries:
            add_query_gradient(learner, query, share)
    for weight, gradient in zip(model.parameters(), total, strict=True):
        weight.grad = gradient
    adam.step()


def trunk(filters, depth, normalised=False):
    layers = []
    for layer in range(depth):
        layers.append(nn.Conv2d(filters if layer else 3, filters, 3, padding=1))
        layers += [nn.BatchNorm2d(filters)] if normalised else []
        layers += [nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers)


def head(filters):
    conv = nn.Conv2d(filters, filters, 3, padding=1)
    return nn.Sequential(conv, nn.BatchNorm2d(filters), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten())


def apply(module, images):
    return module(images.flatten(0, 1)).unflatten(0, images.shape[:2])


def prototype_logits(support, query, ways):
    prototypes = support.unflatten(1, (ways, -1)).mean(2)
    return -((query.unsqueeze(2) - prototypes.unsqueeze(1)) ** 2).sum(-1)


def prototype_loss(support, query, ways):
    target = torch.arange(ways, device=query.device).repeat_interleave(query.shape[1] // ways)
    return F.cross_entropy(prototype_logits(support, query, ways).flatten(0, 1), target.repeat(len(query)))


def protonet_loss(model, support, query, ways):
    return prototype_loss(apply(model, support), apply(model, query), ways)


def protonet_step(model, adam, support, query, ways):
    adam.zero_grad()
    protonet_loss(model, support, query, ways).backward()
    adam.step()


@torch.no_grad()
def protonet_accuracy(model, batches, ways):
    """Percent, over batches of episodes, in whichever mode the model is in."""
    shares = []
    for support, query in batches:
        logits = prototype_logits(apply(model, support), apply(model, query), ways)
        shares.append((logits.argmax(-1) == labels(query, ways)).double().mean(1))
    return 100 * torch.cat(shares).mean().item()


class BlockRates:
    """The learned block rates for Protonet, at their default options."""

    def __init__(self, shared, ways, blocks=4, lr=1e-3, hyper_lr=1e-4, offset=2.0, inter_weight=1e-4):
        self.trunk, self.ways, self.lr = shared, ways, lr
        self.hyper_lr, self.offset, self.inter_weight = hyper_lr, offset, inter_weight
        self.convs = [layer for layer in shared if isinstance(layer, nn.Conv2d)]
        self.rates = self.convs[0].weight.new_full((len(self.convs), blocks), lr)

    def begin_domain(self, new_head):
        self.head = new_head
        self.head_adam = torch.optim.Adam(new_head.parameters(), lr=self.lr)
        self.trunk_adam = torch.optim.Adam(self.trunk.parameters(), lr=1.0)

    def step(self, support, query, memory, others):
        """`memory` holds a head, supports and queries for each past domain; `others` each one's partner."""
        self.head_adam.zero_grad()
        self.trunk_adam.zero_grad()
        protonet_loss(nn.Sequential(self.trunk, self.head), support, query, self.ways).backward()
        self.head_adam.step()
        before = [weight.detach().clone() for weight in self.trunk.parameters()]
        self.trunk_adam.step()
        directions = []
        with torch.no_grad():
            for number, (weight, old) in enumerate(zip(self.trunk.parameters(), before, strict=True)):
                directions.append(old - weight)
                rates = self.rates[number // 2].repeat_interleave(len(weight) // self.rates.shape[1])
                weight.copy_(old - rates.view(-1, *[1] * (weight.dim() - 1)) * directions[-1])
        if memory:
            gradients = torch.autograd.grad(self.memory_loss(memory, others), list(self.trunk.parameters()))
            h = torch.zeros_like(self.rates)
            for number, (r, u) in enumerate(zip(gradients, directions, strict=True)):
                h[number // 2] -= (r * u).reshape(self.rates.shape[1], -1).sum(1)
            self.rates = (self.rates - self.hyper_lr * (h.clamp(-10, 10) + self.offset)).clamp(0, 2 * self.lr)

    def memory_loss(self, memory, others):
        features = [(apply(self.trunk, support), apply(self.trunk, query)) for _, support, query in memory]
        loss = 0
        for d, (old_head, _, _) in enumerate(memory):
            loss = loss + protonet_loss(old_head, *features[d], self.ways)
            if others:
                # The inter-domain passes use batch statistics, and leave the running averages alone.
                old_head[1].track_running_stats = False
                pairs = zip(features[d], features[others[d]], strict=True)
                merged = [
                    torch.cat([apply(old_head, own[:1]), apply(old_head, far[:1])], 1) for own, far in pairs
                ]
                old_head[1].track_running_stats = True
                loss = loss + self.inter_weight * prototype_loss(*merged, 2 * self.ways)
        return loss


def conv5():
    return nn.Sequential(trunk(64, 4), head(64))


class Residual(nn.Module):
    def __init__(self, inputs, width):
        super().__init__()

        def layer(inputs, size):
            return nn.Sequential(
                nn.Conv2d(inputs, width, size, padding=size // 2, bias=False), nn.BatchNorm2d(width)
            )

        self.relu = nn.LeakyReLU(0.1, inplace=True)
        self.main = nn.Sequential(layer(inputs, 3), self.relu, layer(width, 3), self.relu, layer(width, 3))
        self.shortcut = layer(inputs, 1)

    def forward(self, x):
        return F.max_pool2d(self.relu(self.main(x) + self.shortcut(x)), 2)


def resnet12(widths=(64, 160, 320, 640), block=Residual):
    return nn.Sequential(*map(block, (3, *widths), widths), nn.AdaptiveAvgPool2d(1), nn.Flatten())
