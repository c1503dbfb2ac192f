"""The weights that a user's backbone loads by itself, as from a fixed path or a hub.

They are the tensors that come out the same under two seeds. So their hash does not depend on how a processor
draws random numbers.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import wraps
from pathlib import Path
from types import FunctionType
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from seqml.config.few_shot import NetworkConfig
from seqml.deferred import torch
from seqml.errors import InputError
from seqml.plugins.assets import checksum
from seqml.plugins.libraries import is_library
from seqml.plugins.registry import blamed

if TYPE_CHECKING:
    from torch import Tensor, nn

    from seqml.protocols.staged import ProtocolConfig

ROUNDING = 1e-5
"""A table of sines or a resized embedding may differ by this share between two processors."""


@dataclass(frozen=True)
class Loaded:
    digest: str
    constant: bool = field(compare=False)
    """Whether each tensor holds a single value, as those of a new normalisation layer do."""
    fetched: tuple[str, ...] = field(compare=False)
    """The checksums of its layers' files that a library has fetched, as `torch.hub` does."""
    sketches: Mapping[str, tuple[float, float]] = field(compare=False, repr=False)
    """Each tensor's product with a fixed vector, and its norm."""

    def resembles(self, other: Loaded) -> bool:
        if self.fetched != other.fetched or self.sketches.keys() != other.sketches.keys():
            return False
        pairs = ((sketch, other.sketches[name]) for name, sketch in self.sketches.items())
        return all(abs(ours - theirs) <= ROUNDING * norm for (ours, norm), (theirs, _) in pairs)


def with_loaded(config: ProtocolConfig, known: dict[str, Loaded]) -> ProtocolConfig:
    """Return the config with what its backbone loads. `known` keeps that for others that are built alike.

    A built-in backbone loads only files that are in the trial's id.
    """
    plugins = config.plugins
    if "backbone" not in plugins.sources:
        return config
    settings = config.flat() | plugins.files("digest")
    of_backbone = {key: value for key, value in settings.items() if key.partition(".")[0] == "backbone"}
    key = json.dumps([of_backbone, settings.get("image_size"), plugins.sources["backbone"]], sort_keys=True)
    if key not in known:
        known[key] = _find(config)
    return config.model_copy(update={"plugins": replace(plugins, loaded=known[key])})


def checking_loaded(config: ProtocolConfig) -> ProtocolConfig:
    """Return the config with a backbone that is refused if it loads other weights than it did in the plan."""
    if not (planned := config.plugins.loaded):
        return config

    def check(module: nn.Module) -> None:
        tensors = {name: x for name, x in _tensors(module).items() if name in planned.sketches}
        built = _describe(tensors, _fetched(module, config))
        # A small random tensor may have come out the same under the plan's two seeds by chance.
        if not planned.resembles(built) and not planned.resembles(_find(config)):
            raise InputError(
                f"backbone: {config.flat()['backbone']} loads other weights here than when the sweep was "
                "planned. Run the sweep again, with the same weights on every node."
            )

    return _after_build(config, check)


@contextmanager
def weights_restored(config: ProtocolConfig) -> Iterator[ProtocolConfig]:
    """Undo a rehearsal's training, since a backbone's function may return the same layers every time."""
    kept: list[tuple[nn.Module, dict[str, Any]]] = []

    def keep(module: nn.Module) -> None:
        tensors = (*module.named_parameters(), *module.named_buffers())
        is_lazy = torch.nn.parameter.is_lazy
        kept.append((module, {name: x.detach().clone() for name, x in tensors if not is_lazy(x)}))

    try:
        yield _after_build(config, keep) if "backbone" in config.plugins.sources else config
    finally:
        for module, values in reversed(kept):
            for name, tensor in (*module.named_parameters(), *module.named_buffers()):
                if name in values and values[name].device == tensor.device:
                    tensor.data = values[name]


def _after_build(config: ProtocolConfig, listener: Callable[[nn.Module], None]) -> ProtocolConfig:
    """Return the config with a backbone's function that shows `listener` each module that it makes."""
    build = config.definition("backbone")

    @wraps(build, updated=())
    def heard(**options: Any) -> Any:
        if isinstance(module := build(**options), torch.nn.Module):
            listener(module)
        return module

    return config.model_copy(update={"backbone_function": heard})


def _find(config: ProtocolConfig) -> Loaded:
    """Build a user's backbone under two seeds, and describe what the two have in common."""
    from seqml import global_rng
    from seqml.networks.backbones.building import build_module
    from seqml.runtime.trial import apart
    from seqml.torch_flags import torch_settings

    cpu, builds = torch.device("cpu"), []
    with apart(config, 0, cpu) as seeded, torch_settings(1, tf32=False):
        for seed in (0, 1):
            global_rng.seed_all(seed, cpu)
            with blamed("backbone: building the network failed", seeded.code):
                module = build_module(cast(NetworkConfig, seeded))
            builds.append(_tensors(module))
        first, second = builds
        same = {name: x for name, x in first.items() if name in second and x.equal(second[name])}
        return _describe(same, _fetched(module, config))


def _tensors(module: nn.Module) -> dict[str, Tensor]:
    """Its parameters, buffers and the tensors and arrays in its attributes, as flat real vectors."""
    from seqml.networks.contents import unregistered

    tensors = {**dict(module.named_parameters()), **dict(module.named_buffers())}
    for name, value in unregistered(module):
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            value = torch.from_numpy(value.astype(float))
        if torch.is_tensor(value):
            tensors[name] = value
    vectors = {}
    for name, tensor in tensors.items():
        if not (torch.nn.parameter.is_lazy(tensor) or tensor.is_meta):
            tensor = tensor.detach().cpu()
            tensor = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
            vectors[name] = (torch.view_as_real(tensor) if tensor.is_complex() else tensor).flatten()
    return vectors


def _fetched(module: nn.Module, config: ProtocolConfig) -> tuple[str, ...]:
    functions = (getattr(type(layer), "forward", None) for layer in module.modules())
    files = {forward.__code__.co_filename for forward in functions if isinstance(forward, FunctionType)}
    files -= {source.file for source in config.plugins.code.sources}
    return tuple(
        sorted(checksum(Path(file)) for file in files if not is_library(file) and Path(file).is_file())
    )


def _describe(vectors: Mapping[str, Tensor], fetched: tuple[str, ...]) -> Loaded:
    digest, sketches, constant = hashlib.sha256(json.dumps(fetched).encode()), {}, not fetched
    for name, vector in vectors.items():
        vector = vector.double().contiguous()
        digest.update(f"{name} {len(vector)}".encode())
        digest.update(vector.numpy().data)
        vector = vector.nan_to_num(posinf=0, neginf=0)  # as in a mask
        probe = torch.arange(len(vector), dtype=torch.float64).square().cos()
        sketches[name] = float(vector @ probe), float(vector.norm())
        constant &= bool((vector == vector[:1]).all())
    return Loaded(digest.hexdigest()[:16], constant, fetched, sketches)
