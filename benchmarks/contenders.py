"""The works that `benchmarks.trials` times, at the papers' shapes: by seqml, and by its rivals.

Images are random pixels in the published sets' sizes, and are in memory, on the device, before the clock
starts. The rivals are:

plain     the loops of `benchmarks.plain`
tuned     those of `benchmarks.tuned`, with fused Adam, and an allocator that keeps what is freed
compiled  the same under `torch.compile`, which cannot take second derivatives
higher    the same with the inner loop of that library

To second order, all share `tuned.seqmaml_step`, and have the channels first, which is faster there.
"""

import random
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

from benchmarks import plain, tuned
from seqml.data.dataset import SPLITS, Dataset, Split
from seqml.plugins.registry import BUILT_IN
from seqml.protocols.domains.settings import END, LEARN
from seqml.protocols.resolving import resolve
from seqml.protocols.staged import Stage
from seqml.runtime.run import Run
from seqml.runtime.trial import start

WAYS, INNER_STEPS, INNER_LR = 5, 5, 0.01
PAST, EVAL_TASKS, RANK = 4, 750, 8
TASKS = {"protocol": "tasks", "image_size": 28, "length": 5, "meta_batch": 5, "shots": 10, "queries": 10}
DOMAINS = {"protocol": "domains", "image_size": 84, "meta_batch": 3, "shots": 5, "queries": 10}
SMALL = DOMAINS | {"image_size": 32, "meta_batch": 1}
HEADLESS = SMALL | {"heads": "none"}


def pixels(settings):
    """(classes, images, H, W, C), as many as Omniglot trains on, or as miniImageNet tests on."""
    classes, images, channels = (1028, 20, 1) if settings["protocol"] == "tasks" else (20, 600, 3)
    side = settings["image_size"]
    return np.random.default_rng(0).integers(0, 256, (classes, images, side, side, channels), dtype=np.uint8)


def vit_tiny():
    """ViT-Tiny/16 for 224 pixels, with random weights."""
    from transformers import ViTConfig, ViTModel, logging

    logging.disable_progress_bar()
    logging.set_verbosity_error()
    sizes = ViTConfig(hidden_size=192, intermediate_size=768, num_attention_heads=3)
    return ViTModel(sizes, add_pooling_layer=False)


def seqml_protocol(settings, device):
    data = pixels(settings)
    split = Split(np.concatenate(data), (data.shape[1],) * len(data), tuple(map(str, range(len(data)))))
    dataset = Dataset("random", "random", dict.fromkeys(SPLITS, split))
    with tempfile.TemporaryDirectory() as folder:
        if settings.get("backbone") == "pretrained":
            vit_tiny().save_pretrained(folder)
            Path(folder, "preprocessor_config.json").write_text('{"size": 224}')
            settings = settings | {"backbone.model": folder}
        config = resolve(settings | {"steps": 10**6})
        return start(config, 0, dict.fromkeys(config.datasets, dataset), device)


def seqml_step(protocol):
    """A step as a trial takes it, with its logging."""
    return partial(next, Run(protocol).work())


def seqml_late_step(protocol):
    protocol.stage = Stage((LEARN, PAST))
    protocol.begin()
    return seqml_step(protocol)


def seqml_evaluation(protocol):
    protocol.stage = Stage((END, 0))
    return partial(protocol.evaluate, ("test", 0))


class Rival:
    """A rival's model, optimiser and data. `protonet` and the methods after it each do a unit of a work."""

    def __init__(self, name, work, device):
        self.name, self.settings, self.device = name, work.settings, device
        self.data = torch.from_numpy(pixels(work.settings)).to(device)
        # Torch's second derivatives are slower with channels last.
        channels_first = name == "plain" or work.loop is Rival.second_order
        self.layout = torch.contiguous_format if channels_first else torch.channels_last
        if channels_first:
            self.data = self.data.movedim(-1, 2).contiguous().float().div_(255)
        self.model = self.placed(work.model())
        if name == "compiled":
            self.model.compile(dynamic=False)
        trained = [weight for weight in self.model.parameters() if weight.requires_grad]
        self.adam = torch.optim.Adam(trained, fused=None if name == "plain" else True)
        self.method = self.memory = None
        torch.backends.cudnn.benchmark = name != "plain"

    def placed(self, model):
        return (model if self.name == "plain" else tuned.rewritten(model, self.layout)).to(self.device)

    def episodes(self, count):
        sample = tuned.sample if self.layout == torch.channels_last else plain.sample
        return sample(self.data, count, WAYS, self.settings["shots"], self.settings["queries"])

    def batch(self):
        return self.episodes(self.settings["meta_batch"])

    def sequences(self):
        return [self.episodes(self.settings.get("length", 1)) for _ in range(self.settings["meta_batch"])]

    def protonet(self):
        plain.protonet_step(self.model, self.adam, *self.batch(), WAYS)

    def first_order(self):
        loops = plain if self.name == "plain" else tuned
        loops.seqfomaml_step(self.model, self.adam, self.sequences(), WAYS, INNER_STEPS, INNER_LR)

    def second_order(self):
        sgd = tuned.higher_sgd if self.name == "higher" else tuned.functional_sgd
        tuned.seqmaml_step(self.model, self.adam, self.sequences(), WAYS, INNER_STEPS, INNER_LR, sgd)

    def block_lr(self):
        if not self.method:  # The first call is a warm-up.
            self.method = plain.BlockRates(self.model[0], WAYS)
            self.method.begin_domain(self.model[1])
            self.memory = [(self.placed(plain.head(64)), *self.batch()) for _ in range(PAST)]
        others = [(domain + random.randrange(1, PAST)) % PAST for domain in range(PAST)]
        self.method.step(*self.batch(), self.memory, others)

    def evaluation(self):
        shape = WAYS, self.settings["shots"], self.settings["queries"]
        tuned.protonet_accuracy(self.model.eval(), self.data, EVAL_TASKS, *shape)


@dataclass(frozen=True)
class Work:
    settings: dict
    rivals: tuple = ()
    model: Callable | None = None
    loop: Callable = Rival.protonet
    seqml: Callable = seqml_step

    def needs(self, name):
        """The libraries that a contender needs, besides torch."""
        needed = {
            "transformers": self.settings.get("backbone") == "pretrained",
            "peft": "backbone.lora" in self.settings,
            "higher": name == "higher",
        }
        return [library for library in needed if needed[library]]

    def build(self, name, device, precision):
        """A function that does one unit of the work."""
        if name not in self.rivals:
            return self.seqml(seqml_protocol(self.settings | {"precision": precision}, device))
        # The cache of cast weights would outlive the optimiser's steps.
        autocast = torch.autocast(device, torch.bfloat16, enabled=precision == "bf16", cache_enabled=False)
        return autocast(partial(self.loop, Rival(name, self, device)))


FIRST_ORDER, SECOND_ORDER = ("plain", "tuned", "compiled"), ("plain", "tuned", "higher")
CLASSIFIER = partial(plain.classifier, 1, 28, 64, 4, WAYS)
HEADLINE = {
    "seqfomaml": Work(TASKS, FIRST_ORDER, CLASSIFIER, Rival.first_order),
    "protonet": Work(DOMAINS, FIRST_ORDER, plain.conv5),
    "resnet12": Work(
        HEADLESS | {"backbone": "resnet12"}, FIRST_ORDER, partial(plain.resnet12, block=tuned.Residual)
    ),
    "module": Work(HEADLESS | {"backbone": tuned.conv5_channels_last}, FIRST_ORDER, tuned.Conv5),
    "vit": Work(
        HEADLESS | {"backbone": "pretrained", "backbone.lora": RANK, "shots": 1, "queries": 2},
        FIRST_ORDER,
        lambda: tuned.AdaptedViT(vit_tiny(), RANK),
    ),
    "seqmaml": Work(
        TASKS | {"meta_gradient": "second", "length": 3, "meta_batch": 1},
        SECOND_ORDER,
        CLASSIFIER,
        Rival.second_order,
    ),
}
WORKS = HEADLINE | {
    "block-lr": Work(
        DOMAINS | {"method": "block-lr"}, ("plain", "tuned"), plain.conv5, Rival.block_lr, seqml_late_step
    ),
    "evaluation": Work(DOMAINS, ("tuned",), plain.conv5, Rival.evaluation, seqml_evaluation),
    "maml": Work(
        SMALL | {"learner": "maml"},
        SECOND_ORDER,
        lambda: nn.Sequential(plain.conv5(), nn.Linear(64, WAYS)),
        Rival.second_order,
    ),
    "contiguous": Work(HEADLESS | {"backbone": tuned.Conv5}, FIRST_ORDER, tuned.Conv5),
    "oml": Work(SMALL | {"backbone": "oml", "image_size": 84}),
}
# Every other built-in part, without a rival. `sgd` and `conv` are the defaults.
WORKS |= {
    name: Work(settings | {kind: name})
    for kind, settings in {"inner": TASKS, "learner": SMALL, "backbone": SMALL}.items()
    for name in BUILT_IN[kind]
    if name not in (*WORKS, "sgd", "conv")
}
