"""All that the doctor asks of torch, in a process that may crash: after a CUDA error, nothing works in it.

The argument is JSON: a list of [function, its arguments]. Each answer is printed as a line of JSON.
"""

import importlib
import json
import sys
import tempfile
from typing import Any

import numpy as np
import torch

import tune
from seqml.data.dataset import SPLITS, Dataset, Split
from seqml.devices import UnusableGpu, choose_device
from seqml.protocols.resolving import resolve
from seqml.runtime.speed import has_fused_kernels, seconds_per_step
from seqml.runtime.trial import run_trial
from tune.doctor.checks import ANSWER, GREY, TRIALS

TIMED_SECONDS = 1.0


def build() -> str:
    cpu = f"{torch.__version__}, with {torch.backends.cpu.get_cpu_capability()} on this processor"
    if not torch.backends.cuda.is_built():
        return f"{cpu}; it is not built for CUDA"
    kit = f"CUDA {torch.version.cuda}" if torch.version.cuda else f"HIP {torch.version.hip}"
    return f"{cpu}; built for {kit} ({torch._C._cuda_getArchFlags()})"


def cards() -> dict[str, str]:
    """Return each GPU's kind. Under a driver that is too old they are counted, and cannot be described."""
    kinds = {f"cuda:{number}": "a GPU" for number in range(torch.cuda.device_count())}
    for device in kinds if torch.cuda.is_available() else ():
        card = torch.cuda.get_device_properties(device)
        kinds[device] = f"{card.name}, {card.total_memory / 1e9:.0f} GB, capability {card.major}.{card.minor}"
    return kinds


def unusable(device: str) -> str | None:
    try:
        choose_device(device)
    except UnusableGpu as error:
        return error.reason
    return None


def fused(device: str) -> bool:
    return has_fused_kernels(device)


def losses(device: str, settings: dict[str, Any]) -> dict[str, Any]:
    config = resolve(settings)
    result = run_trial(config, 0, _noisy_images(config), device=device)
    if result.status != "done":
        raise ArithmeticError(result.error)
    return {"losses": result.curves["loss"], "accuracy": result.metrics["acc"]}


def step_seconds(device: str, settings: dict[str, Any]) -> float:
    config = resolve(settings | {"steps": 10**6})
    return seconds_per_step(config, _noisy_images(config), device, TIMED_SECONDS)


def sweep() -> str:
    """Run a trial as a sweep would: on a local Ray, in a worker's child, and on a card if there is one."""
    try:
        importlib.import_module("ray")
    except ImportError as error:
        return f"not checked, since Ray cannot be imported: {error}"
    with tempfile.TemporaryDirectory() as store:
        settings = TRIALS["protonet with er"] | {"domains": ["synthetic-shapes", "synthetic-colours"]}
        trial = tune.sweep({"trial": settings, "seeds": 1}, store).trials.iloc[0]
    if trial["status"] != "done":
        raise RuntimeError(trial["error"])
    return "ok: a trial ran on a local Ray"


def _noisy_images(config: Any) -> dict[str, Dataset]:
    """Return a random image for each class, with other noise in each copy."""
    rng, classes, count = np.random.default_rng(0), 2 * config.ways, config.shots + config.queries

    def split(name: str) -> Split:
        shape = config.image_size, config.image_size, 1 if name == GREY else 3
        pixels = rng.integers(0, 96, (classes, 1, *shape)) + rng.integers(0, 160, (classes, count, *shape))
        images = pixels.astype(np.uint8).reshape(-1, *shape)
        return Split(images, (count,) * classes, tuple(map(str, range(classes))))

    return {name: Dataset(name, name, {part: split(name) for part in SPLITS}) for name in config.datasets}


if __name__ == "__main__":
    for name, *arguments in json.loads(sys.argv[1]):
        print(ANSWER + json.dumps(globals()[name](*arguments)), flush=True)
