"""A protocol of your own: MAML regresses sine waves from a few points."""

import torch
from torch import nn
from torch.func import functional_call

import seqml


class Sine(seqml.Protocol):
    class Options(seqml.ProtocolOptions):
        width: int = 40
        shots: int = 10
        inner_lr: float = 0.01
        lr: float = 0.003
        steps: int = 1000

    lower_is_better = ("error",)

    def setup(self):
        width = self.options.width
        layers = nn.Linear(1, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1)
        self.net = nn.Sequential(*layers).to(self.device)
        self.optimiser = torch.optim.Adam(self.net.parameters(), self.options.lr)

    def steps(self):
        return self.options.steps

    def step(self):
        loss = sum(self.error_on_a_wave() for _ in range(4)) / 4
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()
        return loss

    def score(self, split):
        waves = torch.Generator().manual_seed({"val": 1, "test": 2}[split])  # the same for all trials
        return {"error": sum(self.error_on_a_wave(waves).item() for _ in range(200)) / 200}

    def error_on_a_wave(self, generator=None):
        amplitude, phase = torch.rand(2, generator=generator).tolist()
        x = (10 * torch.rand(2, self.options.shots, 1, generator=generator) - 5).to(self.device)
        y = (0.1 + 4.9 * amplitude) * (x + torch.pi * phase).sin()
        start = dict(self.net.named_parameters())
        support_error = (self.net(x[0]) - y[0]).square().mean()
        slopes = torch.autograd.grad(support_error, start.values(), create_graph=True)
        adapted = {k: w - self.options.inner_lr * g for (k, w), g in zip(start.items(), slopes, strict=True)}
        return (functional_call(self.net, adapted, x[1]) - y[1]).square().mean()
