"""The golden figures: tiny trials in float64, and what sampling and decoding give."""

import io
import json
import tempfile
import zlib
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.numpy import save_file

from seqml.data.cache import uncached
from seqml.data.episodes import Sampler
from seqml.data.source import Reading, Sample
from seqml.data.splitting import seeded_split
from seqml.plugins.registry import BUILT_IN
from seqml.rng import generator
from tests import tiny

QUICK = {"ewc": {"fisher_tasks": 2}, "ucb": {"samples": 2}, "mer": {"rounds": 2}, "hat": {"period": 3}}
# After so few steps, running variances are still near 1, and the logits that lwf compares near 0.
QUICK |= {"lwf": {"distil_weight": 1e4}}
SHARED = {"trunk_norm": "shared_bn", "heads": "shared"}
EVERY_OPTION = {"name": "sgd", "rates": "learned", "batch": 3, "ewc": 1, "replay": 3}
META_KEYS = ("length", "steps", "meta_batch")


def _domains(method, options=None, **settings):
    chosen = {"name": method, **QUICK.get(method, {}), **(options or {})}
    return tiny.applying(tiny.DOMAINS | {"method": chosen} | settings)


def _save_resnet(folder):
    """A checkpoint of `transformers`, written without it, so that its weights do not depend on a release."""
    sizes = {"embedding_size": 4, "hidden_sizes": [4], "depths": [1], "layer_type": "basic"}
    (folder / "config.json").write_text(json.dumps({"model_type": "resnet", **sizes}))
    (folder / "preprocessor_config.json").write_text('{"size": 24, "image_mean": [0.4, 0.5, 0.6]}')
    block, rng, weights = "encoder.stages.0.layers.0.layer", np.random.RandomState(0), {}
    for layer, kernel in {
        "embedder.embedder": (3, 7, 7),
        f"{block}.0": (4, 3, 3),
        f"{block}.1": (4, 3, 3),
    }.items():
        weights[f"{layer}.convolution.weight"] = rng.normal(0, 0.2, (4, *kernel))
        for name in ("weight", "bias", "running_mean", "running_var"):
            weights[f"{layer}.normalization.{name}"] = rng.uniform(0.5, 1, 4)
    save_file(
        {name: values.astype(np.float32) for name, values in weights.items()}, folder / "model.safetensors"
    )
    return {"name": "pretrained", "model": str(folder)}


MODEL_FOLDER = tempfile.TemporaryDirectory()
TRIALS = {
    "tasks": tiny.TASKS,
    "tasks final": tiny.TASKS | {"objective": "final", "dataset": "a"},
    "tasks rotated": tiny.TASKS | {"rotations": True, "disjoint_classes": True},
    "tasks random": {key: value for key, value in tiny.TASKS.items() if key not in META_KEYS}
    | {"init": "random"},
    **{
        f"{learner} {method}{suffix}": _domains(method, learner=learner, **network)
        for learner in ("protonet", "anil")
        for method in BUILT_IN["method"]
        for suffix, network in (("", {}), (" shared", SHARED))
    },
    "protonet transductive": _domains("er", bn_eval="batch", trunk_norm="shared_bn"),
    "protonet rotated": _domains("er", domains=["omniglot", "a"]),
    "anil first order": _domains("block-lr", learner="anil", first_order=True),
    "block-lr unclipped": _domains("block-lr", {"offset": 0, "inter_weight": 1, "blocks": 2}),
    "anil block-lr unclipped": _domains("block-lr", {"offset": 0, "inter_weight": 1}, learner="anil"),
    "er without recalibration": _domains("er", {"memory_bn_update": "none", "memory_tasks": 1}),
    "ewc merged": _domains("ewc", {"merge": "mean"}),
    "merge by the mean": _domains("merge", {"rule": "mean", "scale": 0.5}),
    "hat binarized": _domains("hat", {"binarize": True}),
    "mer by sgd": _domains("mer", {"optimizer": "sgd"}),
    "maml": _domains("er", learner="maml", inner_steps=2),
    "maml first order": _domains("block-lr", learner="maml", inner_steps=2, first_order=True),
    "r2d2": _domains("block-lr", learner="r2d2", heads="none"),
    # Protonet ignores a shift of all embeddings. Decay under Adam grows such a weight from its rounding
    # by 10,000 a step, so its figures would differ between processors.
    "trained otherwise": _domains(
        "er", learner="anil", augment=["crop", "flip", "jitter"], schedule="cosine", weight_decay=0.1
    ),
    "own parameter": _domains("tests.golden.heated:Heated"),
    "tasks tf32": tiny.TASKS | {"precision": "tf32"},
    "anchored dropout": tiny.on(tiny.RESNET | {"dropout": 1e-12}, _domains("anchored-er")),
    "resnet12": tiny.on(tiny.RESNET, _domains("block-lr", schedule="step")),
    "mlp": tiny.on({"name": "mlp", "widths": [5, 4]}, _domains("er", image_size=3)),
    "identity": tiny.on("identity", _domains("er", image_size=3)),
    "tasks resnet12": tiny.on(tiny.RESNET, tiny.TASKS | {"augment": "crop", "schedule": "cosine"}),
    **{
        f"tasks {name}{suffix}": tiny.inner(name, **labels)
        for name in ("prototypes", "gemcl", "ridge")
        for suffix, labels in (("", {}), (" growing", tiny.GROWING))
    },
    "tasks reptile": tiny.TASKS | {"meta_gradient": "reptile"},
    "tasks second order": tiny.inner(EVERY_OPTION, meta_gradient="second", length=2, eval_length=2),
    "tasks head growing": tiny.inner(EVERY_OPTION | {"adapt": "head"}, **tiny.GROWING),
    "own first domain": _domains("tests.golden.declaring:Declaring"),
    "pretrained": tiny.on(_save_resnet(Path(MODEL_FOLDER.name)), _domains("er")),
}


def trial_figures(settings):
    """Losses, accuracies, and each weight tensor's projection on a fixed random direction."""
    run = tiny.finish(tiny.begin(settings))
    weights = {
        name: float(tensor.detach().numpy().ravel() @ _direction(name, tensor.numel()))
        for name, tensor in run.weights().items()
    }
    if run.config.backbone == "pretrained":  # Its layers and their attributes vary with transformers.
        del weights["trunk.attributes"], weights["trunk.held"]
    scores = {name: [x for row in run.scores()[name] for x in row] for name in ("matrix", "val_matrix")}
    return {"loss": run.log.curves.get("loss", []), **scores, "weights": weights}


def _direction(name, size):
    return np.random.RandomState(zlib.crc32(name.encode())).standard_normal(size)


def sampling_figures():
    split = tiny.dataset("a", 4).splits["train"]
    sampler = Sampler(split, 3, 1, 1, True, 3, torch.device("cpu"), torch.float64)
    return {
        name: sampler.indices(generator("evaluation", "test"), 2, disjoint).ravel().tolist()
        for name, disjoint in (("independent", False), ("disjoint", True))
    }


def decoding_figures():
    """Releases of Pillow agree on these. They may differ on JPEG, and 13 resizes narrow images otherwise."""
    rng = np.random.RandomState(0)
    splits = seeded_split([f"class{number}" for number in range(10)], "")
    figures = {"split": [list(pair) for pair in splits.items()]}
    kinds = {
        "grey": ((), np.uint8),
        "deep": ((), np.uint16),
        "colour": ((3,), np.uint8),
        "clear": ((4,), np.uint8),
    }
    for kind, (channels, dtype) in kinds.items():
        samples = []
        for label, split in [*splits.items()] * 2:
            file = io.BytesIO()
            pixels = rng.randint(np.iinfo(dtype).max, size=(7, 11, *channels)).astype(dtype)
            Image.fromarray(pixels).save(file, "PNG")
            samples.append(Sample(split, label, file.getvalue(), label))
        figures[kind] = uncached(kind, Reading(samples), 8).fingerprint
    return figures


CASES = {name: partial(trial_figures, settings) for name, settings in TRIALS.items()} | {
    "sampling": sampling_figures,
    "decoding": decoding_figures,
}


def moved(recorded, found):
    """The figures that differ by more than rounding."""
    names = [name for name in recorded.keys() - {"weights"} if found[name] != _near(recorded[name])]
    for name, value in recorded.get("weights", {}).items():
        # A bias under batch norm has no true gradient, so Adam amplifies its rounding, and the running mean
        # follows it. Other kernels and thread counts moved these by 4e-7, and a real step moves them by 1e-3.
        noisy = name.endswith((".bias", ".mean"))
        if found["weights"].get(name) != pytest.approx(value, abs=2e-5 if noisy else 1e-8):
            names.append(name)
    return names


def _near(values):
    return pytest.approx(values, abs=1e-8) if values and isinstance(values[0], float) else values
