"""The loops of `benchmarks.plain` as a careful user would write them for speed, with stock operations.

They compute the same, and share no code with seqml.
"""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import nn
from torch.func import functional_call

from benchmarks import plain


def rewritten(model, layout=torch.channels_last):
    """The model with channels last, pooling before an in-place ReLU, and no bias that batch norm cancels."""
    for layers in [each for each in model.modules() if isinstance(each, nn.Sequential)]:
        for place, pair in enumerate(pairwise(list(layers))):
            match pair:
                case nn.ReLU(), nn.MaxPool2d() as pool:
                    layers[place], layers[place + 1] = pool, nn.ReLU(inplace=True)
                case nn.Conv2d() as conv, nn.BatchNorm2d():
                    conv.bias = None
    return model.to(memory_format=layout)


def sample(pixels, *shape):
    """As `plain.sample`, from bytes with channels last. Grey images get the strides of that layout too."""
    return [(images / 255).movedim(-1, 2) for images in plain.sample(pixels, *shape)]


class Residual(plain.Residual):
    def forward(self, x):
        return self.relu(F.max_pool2d(self.main(x).add_(self.shortcut(x)), 2))


class Conv5(nn.Module):
    """`plain.conv5` as a user's own module."""

    def __init__(self):
        super().__init__()
        self.trunk = nn.ModuleList(nn.Conv2d(inputs, 64, 3, padding=1) for inputs in (3, 64, 64, 64))
        self.head, self.norm = nn.Conv2d(64, 64, 3, padding=1, bias=False), nn.BatchNorm2d(64)

    def forward(self, x):
        for conv in self.trunk:
            x = F.max_pool2d(conv(x), 2).relu_()
        return F.max_pool2d(self.norm(self.head(x)), 2).relu_().flatten(1)


def conv5_channels_last():
    return Conv5().to(memory_format=torch.channels_last)


class AdaptedViT(nn.Module):
    """A ViT of `transformers` that trains LoRA adapters on all its linear layers and its convolution."""

    def __init__(self, vit, rank):
        from peft import LoraConfig, inject_adapter_in_model

        super().__init__()
        targets = [name for name, layer in vit.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
        self.vit = inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=rank, target_modules=targets), vit)

    def forward(self, images):
        pixels = F.interpolate(2 * images - 1, self.vit.config.image_size, mode="bilinear")
        return self.vit(pixels).last_hidden_state[:, 0]

    def compile(self, **options):
        """The blocks are alike, so they share one compilation."""
        for layer in self.vit.modules():
            if type(layer).__name__ == "ViTLayer":
                layer.compile(**options)


def loss(model, images, ways):
    return F.cross_entropy(model(images), plain.labels(images, ways))


def seqfomaml_step(model, adam, sequences, ways, steps, rate):
    """The model itself learns each sequence, and is then put back."""
    weights = list(model.parameters())
    start, total = [w.detach().clone() for w in weights], [torch.zeros_like(w) for w in weights]

    def add_gradient(tensors, images, factor):
        gradients = torch.autograd.grad(loss(model, images, ways), weights)
        with torch.no_grad():
            torch._foreach_add_(tensors, gradients, alpha=factor)

    for supports, queries in sequences:
        share = 1 / (len(supports) * len(sequences))
        for task, support in enumerate(supports):
            for _ in range(steps):
                add_gradient(weights, support, -rate)
            # The last task's term is the same in both sums.
            add_gradient(total, queries[task], share * (2 if task == len(supports) - 1 else 1))
        for query in queries[:-1]:
            add_gradient(total, query, share)
        with torch.no_grad():
            torch._foreach_copy_(weights, start)
    for weight, gradient in zip(weights, total, strict=True):
        weight.grad = gradient
    adam.step()


def functional_sgd(model, rate):
    """A function of images, and one that takes a differentiable step of its weights down a loss."""
    weights = dict(model.named_parameters())

    def descend(loss):
        gradients = torch.autograd.grad(loss, list(weights.values()), create_graph=True)
        for name, gradient in zip(weights, gradients, strict=True):
            weights[name] = weights[name].sub(gradient, alpha=rate)

    return lambda images: functional_call(model, weights, images), descend


def higher_sgd(model, rate):
    """The same two, by the library `higher`."""
    import higher

    sgd = torch.optim.SGD(model.parameters(), lr=rate)
    learner = higher.monkeypatch(model, copy_initial_weights=False)
    return learner, higher.get_diff_optim(sgd, model.parameters(), learner).step


def seqmaml_step(model, adam, sequences, ways, steps, rate, sgd=functional_sgd):
    """The objective of `seqfomaml_step`, to second order. On one task, it is twice that of MAML."""
    adam.zero_grad()
    for supports, queries in sequences:
        (learner, descend), losses = sgd(model, rate), []
        for support, query in zip(supports, queries, strict=True):
            for _ in range(steps):
                descend(loss(learner, support, ways))
            losses.append(loss(learner, query, ways))
        losses += [losses[-1], *(loss(learner, query, ways) for query in queries[:-1])]
        (sum(losses) / (len(supports) * len(sequences))).backward()
    adam.step()


@torch.no_grad()
def protonet_accuracy(model, pixels, count, ways, shots, queries):
    """Percent, over so many episodes of `pixels`, each image of which is embedded once."""
    batches = pixels.flatten(0, 1).split(256 if pixels.is_cuda else 8)  # A CPU keeps these in its cache.
    table = torch.cat([model((batch / 255).movedim(-1, 1)) for batch in batches])
    support, query = plain.sample(table.unflatten(0, pixels.shape[:2]), count, ways, shots, queries)
    answers = plain.prototype_logits(support, query, ways).argmax(-1)
    target = torch.arange(ways, device=pixels.device).repeat_interleave(queries)
    return 100 * (answers == target).double().mean().item()
