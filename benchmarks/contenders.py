"""The work that `benchmarks.trials` times, at the papers' shapes: by seqml, by a plain loop, and by peers.

Each contender is a function of (device, precision) that returns a function doing one unit of the work. Images
are random pixels in the published sets' sizes, and are in memory, on the device, before the clock starts.
"""

import importlib.util
import random
import sys
import tempfile
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.func import functional_call

from benchmarks import plain
from seqml.data.dataset import SPLITS, Dataset, Split
from seqml.protocols.domains.settings import END, LEARN
from seqml.protocols.resolving import resolve
from seqml.protocols.staged import Stage
from seqml.runtime.run import Run
from seqml.runtime.trial import start

LENGTH, SEQUENCES, WAYS = 5, 5, 5
CHARACTERS, CLASSES, IMAGES = (1028, 20, 28, 28, 1), 20, 600
PHOTOS = (CLASSES, IMAGES, 84, 84, 3)
SMALL_PHOTOS = (CLASSES, IMAGES, 32, 32, 3)
PAST, EVAL_TASKS, PLAIN_EVAL_TASKS = 4, 750, 75


def pixels(shape):
    return np.random.default_rng(0).integers(0, 256, shape, dtype=np.uint8)


def plain_data(shape, device):
    return torch.from_numpy(pixels(shape)).to(device).movedim(-1, 2).contiguous().float().div_(255)


def seqml_protocol(settings, shape, device, precision):
    config = resolve(settings | {"precision": precision, "steps": 10**6})
    split = Split(
        pixels(shape).reshape(-1, *shape[2:]), (shape[1],) * shape[0], tuple(map(str, range(shape[0])))
    )
    data = Dataset("random", "random", dict.fromkeys(SPLITS, split))
    return start(config, 0, dict.fromkeys(config.datasets, data), device)


def stepping(protocol):
    """A step as a trial takes it, with its logging."""
    return partial(next, Run(protocol).work())


def seqml_seqfomaml(device, precision):
    return stepping(seqml_protocol({"length": LENGTH}, CHARACTERS, device, precision))


def seqml_protonet(device, precision):
    return stepping(seqml_protocol({"protocol": "domains"}, PHOTOS, device, precision))


def seqml_block_lr(device, precision):
    protocol = seqml_protocol({"protocol": "domains", "method": "block-lr"}, PHOTOS, device, precision)
    protocol.stage = Stage((LEARN, PAST))
    protocol.begin()
    return stepping(protocol)


def seqml_evaluation(device, precision):
    protocol = seqml_protocol({"protocol": "domains"}, PHOTOS, device, precision)
    protocol.stage = Stage((END, 0))
    return partial(protocol.evaluate, ("test", 0))


def characters(device):
    data, model = plain_data(CHARACTERS, device), plain.classifier(1, 28, 64, 4, WAYS).to(device)
    return model, lambda: [plain.sample(data, LENGTH, WAYS, 10, 10) for _ in range(SEQUENCES)]


def photos(device):
    data, model = plain_data(PHOTOS, device), plain.conv5().to(device)
    return model, lambda: plain.sample(data, 3, WAYS, 5, 10)


def small_photos(build, device):
    data, model = plain_data(SMALL_PHOTOS, device), build().to(device)
    return model, lambda: plain.sample(data, 1, WAYS, 5, 10)


def seqml_small(settings, device, precision):
    small = {"protocol": "domains", "image_size": 32, "meta_batch": 1}
    return stepping(seqml_protocol(small | settings, SMALL_PHOTOS, device, precision))


def seqml_pretrained(device, precision):
    """ResNet-18, with random weights."""
    from transformers import ResNetConfig, ResNetModel, logging

    logging.disable_progress_bar()
    sizes = ResNetConfig(hidden_sizes=[64, 128, 256, 512], depths=[2] * 4, layer_type="basic")
    with tempfile.TemporaryDirectory() as folder:
        ResNetModel(sizes).save_pretrained(folder)
        Path(folder, "preprocessor_config.json").write_text('{"do_normalize": false, "do_resize": false}')
        return seqml_small({"backbone": {"name": "pretrained", "model": folder}}, device, precision)


def autocast(step, device, precision):
    """A plain loop's way to bf16. The cache of cast weights would outlive the optimiser's steps."""
    return torch.autocast(device, torch.bfloat16, enabled=precision == "bf16", cache_enabled=False)(step)


def plain_seqfomaml(device, precision):
    model, sample = characters(device)
    adam = torch.optim.Adam(model.parameters())
    return autocast(lambda: plain.seqfomaml_step(model, adam, sample(), WAYS, 5, 0.01), device, precision)


def plain_protonet(device, precision, problem=photos):
    model, sample = problem(device)
    adam = torch.optim.Adam(model.parameters())
    return autocast(lambda: plain.protonet_step(model, adam, *sample(), WAYS), device, precision)


def plain_block_lr(device, precision):
    (trunk, head), sample = photos(device)
    method = plain.BlockRates(trunk, WAYS)
    method.begin_domain(head)
    memory = [(plain.head(64).to(device), *sample()) for _ in range(PAST)]

    def step():
        method.step(*sample(), memory, [(d + random.randrange(1, PAST)) % PAST for d in range(PAST)])

    return autocast(step, device, precision)


def plain_evaluation(device, precision):
    model, sample = photos(device)

    def score():
        plain.protonet_accuracy(model.eval(), (sample() for _ in range(PLAIN_EVAL_TASKS // 3)), WAYS)

    return autocast(score, device, precision)


def higher_seqfomaml(device, precision):
    import higher

    model, sample = characters(device)
    adam, sgd = torch.optim.Adam(model.parameters()), torch.optim.SGD(model.parameters(), lr=0.01)
    target = torch.arange(WAYS, device=device).repeat_interleave(10)

    def add_gradient(learner, query):
        loss = F.cross_entropy(learner(query), target) / (LENGTH * SEQUENCES)
        for weight, part in zip(
            model.parameters(), torch.autograd.grad(loss, learner.parameters()), strict=True
        ):
            weight.grad = part if weight.grad is None else weight.grad + part

    def step():
        adam.zero_grad()
        for supports, queries in sample():
            with higher.innerloop_ctx(model, sgd, track_higher_grads=False) as (learner, inner):
                for support, query in zip(supports, queries, strict=True):
                    for _ in range(5):
                        inner.step(F.cross_entropy(learner(support), target))
                    add_gradient(learner, query)
                for query in queries:
                    add_gradient(learner, query)
        adam.step()

    return autocast(step, device, precision)


def maml_step(loss_of, device, precision):
    """Second order, with five inner steps. `loss_of` takes the model and one episode."""
    model, sample = small_photos(lambda: nn.Sequential(plain.conv5(), nn.Linear(64, WAYS)), device)
    adam = torch.optim.Adam(model.parameters())

    def step():
        adam.zero_grad()
        for support, query in zip(*sample(), strict=True):
            loss_of(model, support, query).backward()
        adam.step()

    return autocast(step, device, precision)


def plain_maml_loss(model, support, query):
    weights = dict(model.named_parameters())
    for _ in range(5):
        loss = F.cross_entropy(functional_call(model, weights, support), plain.labels(support, WAYS))
        gradients = torch.autograd.grad(loss, list(weights.values()), create_graph=True)
        weights = {name: w - 0.01 * g for (name, w), g in zip(weights.items(), gradients, strict=True)}
    return F.cross_entropy(functional_call(model, weights, query), plain.labels(query, WAYS))


def higher_maml_loss(model, support, query):
    import higher

    sgd = torch.optim.SGD(model.parameters(), lr=0.01)
    with higher.innerloop_ctx(model, sgd, copy_initial_weights=False) as (learner, inner):
        for _ in range(5):
            inner.step(F.cross_entropy(learner(support), plain.labels(support, WAYS)))
        return F.cross_entropy(learner(query), plain.labels(query, WAYS))


def easyfsl_protonet(device, precision, problem=photos):
    # Its package imports every method, and some need torchvision. This one does not.
    sys.modules["easyfsl.methods"] = importlib.util.module_from_spec(
        importlib.util.find_spec("easyfsl.methods")
    )
    from easyfsl.methods.prototypical_networks import PrototypicalNetworks

    backbone, sample = problem(device)
    model, adam = PrototypicalNetworks(backbone), torch.optim.Adam(backbone.parameters())

    def step():
        adam.zero_grad()
        for support, query in zip(*sample(), strict=True):
            model.process_support_set(support, plain.labels(support, WAYS))
            (F.cross_entropy(model(query), plain.labels(query, WAYS)) / 3).backward()
        adam.step()

    return autocast(step, device, precision)


def operations(channels, side, layers, backward):
    """The floating-point operations of the convolutions on one image."""
    each = [2 * 9 * (64 if layer else channels) * 64 * (side >> layer) ** 2 for layer in range(layers)]
    return 3 * sum(each) - each[0] if backward else sum(each)


@dataclass(frozen=True)
class Contender:
    build: object
    operations: float = 0
    """In the convolutions of a whole unit of the work, as this contender does it; 0 if not counted."""
    share: float = 1.0
    """How much of a unit one call does."""
    needs: str = "torch"


def works():
    """For each work, its contenders by name."""
    task, batch = 50 * operations(1, 28, 4, True), 225 * operations(3, 84, 5, True)
    passes, image = 7 * LENGTH * SEQUENCES, operations(3, 84, 5, False)
    small = operations(3, 32, 5, True)
    widths = enumerate(pairwise((3, 64, 160, 320, 640)))
    residual = 75 * 3 * sum(2 * (10 * a * b + 18 * b * b) * (32 >> block) ** 2 for block, (a, b) in widths)
    on_resnet, on_module = ({"problem": partial(small_photos, net)} for net in (plain.resnet12, plain.conv5))
    bare, adapting = {"heads": "none"}, (3 * 5 * 25 + 50) * small
    return {
        "seqfomaml": {
            "seqml": Contender(seqml_seqfomaml, (passes - SEQUENCES) * task),
            "plain": Contender(plain_seqfomaml, passes * task),
            "higher": Contender(higher_seqfomaml, passes * task, needs="higher"),
        },
        "protonet": {
            "seqml": Contender(seqml_protonet, batch),
            "plain": Contender(plain_protonet, batch),
            "easyfsl": Contender(easyfsl_protonet, batch, needs="easyfsl"),
        },
        "block-lr": {
            "seqml": Contender(seqml_block_lr, (1 + PAST) * batch),
            "plain": Contender(plain_block_lr, (1 + PAST) * batch),
        },
        "resnet12": {
            "seqml": Contender(partial(seqml_small, bare | {"backbone": "resnet12"}), residual),
            "plain": Contender(partial(plain_protonet, **on_resnet), residual),
            "easyfsl": Contender(partial(easyfsl_protonet, **on_resnet), residual, needs="easyfsl"),
        },
        "maml": {
            "seqml": Contender(partial(seqml_small, {"learner": "maml"}), adapting),
            "plain": Contender(partial(maml_step, plain_maml_loss), adapting),
            "higher": Contender(partial(maml_step, higher_maml_loss), adapting, needs="higher"),
        },
        "module": {
            "seqml": Contender(partial(seqml_small, bare | {"backbone": plain.conv5}), 75 * small),
            "plain": Contender(partial(plain_protonet, **on_module), 75 * small),
        },
        "anil": {"seqml": Contender(partial(seqml_small, {"learner": "anil"}))},
        "r2d2": {"seqml": Contender(partial(seqml_small, {"learner": "r2d2"}), 75 * small)},
        "pretrained": {"seqml": Contender(seqml_pretrained, needs="transformers")},
        "evaluation": {
            "seqml": Contender(seqml_evaluation, CLASSES * IMAGES * image),
            "plain": Contender(plain_evaluation, EVAL_TASKS * 75 * image, PLAIN_EVAL_TASKS / EVAL_TASKS),
        },
    }
