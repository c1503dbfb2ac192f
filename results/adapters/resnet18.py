"""The first three of ResNet-18's four stages. Its batch norm keeps the statistics that it is loaded with."""

from pathlib import Path

import torch.nn.functional as F
from safetensors.torch import load_file
from torch import nn


class FixedNorm(nn.BatchNorm2d):
    def forward(self, x):
        return F.batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias)


def conv(inputs, outputs, size, stride=1):
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = conv(inputs, outputs, 3, stride), FixedNorm(outputs)
        self.conv2, self.bn2 = conv(outputs, outputs, 3), FixedNorm(outputs)
        shortcut = [conv(inputs, outputs, 1, stride), FixedNorm(outputs)] if stride > 1 else []
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, x):
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


class ResNet18(nn.Module):
    def __init__(self, weights: Path):
        super().__init__()
        self.conv1, self.bn1 = conv(3, 64, 7, 2), FixedNorm(64)
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(Block(max(width // 2, 64), width), Block(width, width)) for width in (64, 128, 256)
        )
        stored = load_file(weights)
        self.load_state_dict({name: stored[name] for name in self.state_dict()})

    def forward(self, images):
        mean, std = images.new_tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
        x = F.max_pool2d(self.bn1(self.conv1((images - mean) / std)).relu(), 3, 2, 1)
        return self.layer3(self.layer2(self.layer1(x))).mean((2, 3))
