"""Tiny data sets and trials, for the tests of the mathematics."""

import textwrap
from dataclasses import replace
from functools import cache
from string import ascii_lowercase
from unittest.mock import patch

import numpy as np
import pytest
import torch
from safetensors.torch import load
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from benchmarks import plain
from seqml.config.few_shot import CONV_KEYS, TRAINING_KEYS
from seqml.config.keys import INNER_LOOP, flatten
from seqml.data.catalog import PUBLISHED
from seqml.data.dataset import SPLITS, Dataset, Split
from seqml.data.episodes import Episodes
from seqml.data.items import text_rows
from seqml.protocols.resolving import resolve
from seqml.protocols.sampling import correct
from seqml.runtime.checkpoints import Checkpoints
from seqml.runtime.packing import Packer
from seqml.runtime.pickling import Pickler
from seqml.runtime.rehearsal import check_parts
from seqml.runtime.result import Checkpoint
from seqml.runtime.run import Run
from seqml.runtime.trial import run_trial, start

SHAPE = {"ways": 3, "shots": 2, "queries": 3, "filters": 4, "depth": 2, "meta_batch": 2}
TASKS = SHAPE | {
    "dataset": "grey",
    "image_size": 9,
    "length": 3,
    "steps": 2,
    "inner_steps": 2,
    "inner_lr": 0.1,
    "eval_length": 4,
    "eval_runs": 2,
}
GROWING = {"labels": "growing", "ways": 2, "eval_length": 3}
DOMAINS = SHAPE | {
    "protocol": "domains",
    "domains": ["a", "grey", "b"],
    "image_size": 17,
    "steps": 3,
    "eval_tasks": 6,
}
RESNET = {"name": "resnet12", "widths": [3, 5]}


def on(backbone, settings):
    """The same trial on another backbone."""
    conv = backbone == "conv"
    return {key: value for key, value in settings.items() if conv or key not in CONV_KEYS} | {
        "backbone": backbone
    }


def applying(settings):
    """The same trial, without the keys of training if its method is `untrained`."""
    idle = TRAINING_KEYS if flatten(settings).get("method") == "untrained" else ()
    return {key: value for key, value in settings.items() if key not in idle}


def inner(name, **settings):
    """A trial of `protocol: tasks` with this inner learner, which may be a mapping."""
    is_sgd = (name["name"] if isinstance(name, dict) else name) == "sgd"
    return {k: v for k, v in TASKS.items() if is_sgd or k not in INNER_LOOP} | {"inner": name} | settings


@cache
def dataset(name, side, classes=7, images=8):
    """Noisy copies of a random picture for each class."""
    rng = np.random.default_rng(list(name.encode()))
    shape = (side, side, 1 if name == "grey" else 3)
    splits = {}
    for part in SPLITS:
        pixels = rng.uniform(0, 90, (classes, 1, *shape)) + rng.uniform(0, 160, (classes, images, *shape))
        pixels = pixels.astype(np.uint8).reshape(-1, *shape)
        pixels.flags.writeable = False
        splits[part] = Split(pixels, (images,) * classes, tuple(f"{part}{k}" for k in range(classes)))
    return Dataset(name, f"{name}-{side}", splits, published=name if name in PUBLISHED else None)


@cache
def without_images(name, texts):
    """A data set of `sentences`, or else of `vectors`."""
    splits = {}
    for part in SPLITS:
        items = [item for item, _ in (sentences if texts else vectors)(list(f"{name} {part}".encode()))]
        rows = text_rows(items)[:, :20].copy() if texts else np.array(items, np.float32)
        splits[part] = Split(rows, (5,) * 9, tuple(f"{part}{k}" for k in range(9)))
    return Dataset(name, f"{name}-{splits['test'].kind}", splits)


def data_for(config):
    if config.datasets and config.inputs != "images":
        return {name: without_images(name, config.inputs == "texts") for name in config.datasets}
    return {name: dataset(name, config.image_size) for name in config.datasets}


def tinted(config):
    """The same data, with only red left in the first domain, green in the second and blue in the third."""

    def tint(data, colour):
        splits = {part: replace(split, images=split.images * colour) for part, split in data.splits.items()}
        return replace(data, splits=splits)

    pairs = zip(data_for(config).items(), np.eye(3, dtype=np.uint8), strict=False)
    return {name: tint(data, colour) for (name, data), colour in pairs}


class _WithoutMemo(Pickler):
    def dumps(self, value):
        self.fast = True
        return super().dumps(value)


class Running:
    """A trial that a test advances piece by piece. It shows the attributes of its protocol."""

    __slots__ = ("log", "protocol", "run", "work")

    def __init__(self, protocol):
        self.protocol, self.run = protocol, Run(protocol, packer=Packer(protocol))
        self.log, self.work = self.run.log, self.run.work()

    @property
    def finished(self):
        return self.run.finished

    @property
    def domains_done(self):
        return sum(stage.name[0] == "end" for stage in self.run.stages[: self.run.number])

    def __getattr__(self, name):
        return getattr(self.protocol, name)

    def advance(self):
        """Take a step. After a stage's last, evaluate it and begin the next that trains."""
        stage, steps, ended = self.stage, self.steps_done, self.steps_done >= self.steps()
        while not self.finished:
            next(self.work)
            if self.stage != stage and self.stage.name[0] == "learn" if ended else self.steps_done > steps:
                return

    def accuracy(self, part, domain):
        return self.evaluate((part, domain))

    def checkpoint(self):
        return self.run.checkpoint().to_bytes()

    def fingerprint(self):
        """Equal for equal states. A checkpoint also tells which of its equal strings are one object."""
        with patch("seqml.runtime.packing.Pickler", _WithoutMemo):
            return self.checkpoint()

    def resume(self, state):
        self.run.resume(Checkpoint(state, 0, 0, {}))
        self.work = self.run.work()
        return self


def begin(settings, seed=0, device="cpu", dtype=torch.float64):
    config = resolve(settings)
    return Running(start(config, seed, data_for(config), device, dtype))


def result(settings, seed=0, **options):
    config = resolve(settings)
    return run_trial(config, seed, data_for(config), **options)


def model(settings, result, domain=None, device="cpu"):
    tensors = load(result.weights) | (load(result.frozen_weights) if result.frozen_weights else {})
    return resolve(settings).load_model(tensors, result.seed, domain, device)


def episodes(support, query, ways=3):
    """A batch whose items come class by class."""
    query_labels = torch.arange(ways).repeat_interleave(query.shape[1] // ways)
    return Episodes(support, query, (support.shape[1] // ways,) * ways, query_labels)


def some_tasks(run, sequences, length):
    """Training tasks, whose items are (sequences, tasks, ...)."""
    sampler, rng = run.samplers["train"], np.random.default_rng(7)
    index = [sampler.indices(rng, length, run.config.disjoint) for _ in range(sequences)]
    return sampler.episodes(torch.tensor(np.array(index)))


def scored_logits(run):
    """After each task of the first test sequence, the logits that are scored: (tasks, queries, labels)."""
    rows = [[]]

    def noted(logits, labels):
        rows[-1].append(logits)
        return correct(logits, labels)

    with (
        patch("seqml.protocols.tasks.sequences.correct", noted),
        patch.object(run.protocol, "trial", replace(run.trial, alive=lambda: rows.append([]))),
    ):
        run.evaluate(("test", 0))
    return [torch.cat(row) for row in rows if row]


def rehearse(settings):
    config = resolve(settings)
    classes, images = config.ways + 2, config.shots + config.queries
    check_parts(config, {name: dataset(name, config.image_size, classes, images) for name in config.datasets})


def domains(method="sequential", options=(), **settings):
    return begin(DOMAINS | {"method": {"name": method, **dict(options)}} | settings)


def finish(run):
    while not run.finished:
        run.advance()
    return run


def reach(run, domain, steps=0):
    """Advance to that many steps into that domain."""
    while (run.method.domain, run.method.steps_done) != (domain, steps):
        run.advance()
    return run


def peek(run, draw):
    """What `draw()` gives now, leaving the random streams where they were."""
    before = run.streams.state()
    try:
        return draw()
    finally:
        run.streams.load(before)


def fill(module, vector):
    with torch.no_grad():
        torch.nn.utils.vector_to_parameters(vector.detach().clone(), module.to(vector.dtype).parameters())
    return module


def vector(module):
    return torch.cat([weight.detach().flatten() for weight in module.parameters()])


def plain_copy(run):
    """A domains run's trunk and heads as stock modules, with fresh statistics."""
    config, network = run.config, run.network
    trunk = fill(plain.trunk(config.filters, config.depth, network.backbone.normalised), network.trunk)
    return trunk, [fill(plain.head(config.filters), head) for head in heads(network)]


def heads(network):
    """All of them, also those of the domains to come."""
    return [network.head(number) for number in range(network.head_count)]


def close(actual, expected, tolerance=1e-9):
    expected = torch.as_tensor(expected, dtype=actual.dtype, device=actual.device)
    torch.testing.assert_close(actual.detach(), expected.detach(), rtol=tolerance, atol=tolerance)


def same_network(one, other):
    heads(one.network), heads(other.network)
    one, other = one.network.tensors(), other.network.tensors()
    return one.keys() == other.keys() and all(tensor.equal(other[name]) for name, tensor in one.items())


def slope(function, point, direction, step=1e-6):
    """The central difference of `function` along `direction`."""
    return (function(point + step * direction) - function(point - step * direction)).detach() / (2 * step)


def random_like(tensor, seed=0):
    return torch.from_numpy(np.random.default_rng(seed).standard_normal(tensor.shape))


class Operations(TorchDispatchMode):
    """Notes each of torch's operations with its arguments, tensors as their shapes."""

    def __init__(self):
        super().__init__()
        self.calls, self.on_host, self.largest = [], [], 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        given = tree_leaves((arguments, options))
        self.calls.append((function, [x.shape if isinstance(x, torch.Tensor) else x for x in given]))
        if any(isinstance(x, torch.Tensor) and x.is_cpu and x.dim() for x in given):
            self.on_host.append(function)
        out = function(*arguments, **options or {})
        reals = [x for x in tree_leaves(out) if isinstance(x, torch.Tensor) and x.is_floating_point()]
        self.largest = max([self.largest, *(x.numel() for x in reals)])
        return out


def own_method(folder, text):
    """The settings of a trial of `Mine`, whose file is written to `folder`, the working folder."""
    imports = "import collections, enum, functools, random, numpy as np, torch, seqml\n"
    (folder / "mine.py").write_text(imports + textwrap.dedent(text))
    return DOMAINS | {"method": "mine:Mine"}


def save_pretrained(folder, kind="ResNet"):
    """A model of `transformers` with random weights, as its classifier's checkpoint. It takes 16 pixels."""
    import transformers

    sizes = {
        "ResNet": {"embedding_size": 4, "hidden_sizes": [6], "depths": [1], "layer_type": "basic"},
        "ViT": {"hidden_size": 6, "intermediate_size": 6, "num_hidden_layers": 1, "num_attention_heads": 2}
        | {"image_size": 32, "patch_size": 8, "hidden_dropout_prob": 0.1},
    }
    with torch.random.fork_rng():
        torch.manual_seed(0)
        config = getattr(transformers, f"{kind}Config")(**sizes[kind])
        model = getattr(transformers, f"{kind}ForImageClassification")(config).eval()
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(
        '{"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4], "size": 16}'
    )
    return model


def save_text_model(folder):
    """A BERT with random weights, whose tokens are letters. It takes 24 of them."""
    import transformers

    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *ascii_lowercase]
    tokens += [f"##{letter}" for letter in ascii_lowercase]
    transformers.BertTokenizer({token: n for n, token in enumerate(tokens)}).save_pretrained(folder)
    sizes = {"hidden_size": 8, "intermediate_size": 6, "num_hidden_layers": 1, "num_attention_heads": 2}
    sizes |= {"vocab_size": len(tokens), "max_position_embeddings": 24, "initializer_range": 0.3}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        transformers.BertModel(transformers.BertConfig(**sizes)).save_pretrained(folder)


def sentences(seed=0, classes=9, count=5):
    """Pairs of a text and its label. The texts of a class share a word."""
    rng = np.random.default_rng(seed)

    def word(length):
        return "".join(rng.choice([*ascii_lowercase], length))

    return [(f"{word(n + 1)} {own}", own) for own in map(word, [8] * classes) for n in range(count)]


def vectors(seed=0, classes=9, count=5):
    """Pairs of a vector and its label."""
    rng = np.random.default_rng(seed)
    centres = enumerate(rng.normal(size=(classes, 6)))
    return [(centre + rng.normal(size=6), label) for label, centre in centres for _ in range(count)]


def run_and_resume(settings):
    """The result, which must also come from a checkpoint near the end."""
    saved = []
    whole = result(settings, checkpoints=Checkpoints(0, saved.append, pytest.fail))
    resumed = result(settings, checkpoints=Checkpoints(1e9, saved.append, pytest.fail, saved[-2]))
    assert whole.status == "done"
    assert (resumed.weights, resumed.scores, resumed.curves) == (whole.weights, whole.scores, whole.curves)
    assert resumed.metrics == whole.metrics
    return whole
