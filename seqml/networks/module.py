"""Any `nn.Module` from images to features, as a trunk."""

import copy
import json
from typing import Self

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.modules.batchnorm import _BatchNorm

from seqml import global_rng
from seqml.backbones.building import build_module
from seqml.config import Config
from seqml.errors import InputError
from seqml.networks.alignment import align_layers
from seqml.networks.layout import Layout, aligned
from seqml.networks.norm import Norm
from seqml.networks.trunk import Trunk
from seqml.rng import Streams


class ModuleTrunk(Trunk):
    """`weights` holds the parameters that require gradients. With none of those, it is frozen."""

    def __init__(self, config: Config, streams: Streams) -> None:
        self._half = config.precision == "bf16"
        # Images have their channels last in memory, on which a user's `view` may fail.
        self._order = torch.contiguous_format if ":" in config.backbone else torch.preserve_format
        module, self.shape, batchwise = _build(config, int(streams["init"].integers(2**63)))
        self._module = module.to(streams.device, streams.dtype)
        trained = {name: each for name, each in module.named_parameters() if each.requires_grad}
        self.layout = Layout({name: tuple(each.shape) for name, each in trained.items()})
        parts = [each.detach().flatten() for each in trained.values()]
        self.weights = (torch.cat(parts) if parts else streams.send([])).requires_grad_()
        self._adopt(list(trained.values()))
        align_layers(module)
        self.frozen = not trained
        if batchwise and (self.frozen or getattr(config, "bn_eval", None) == "running"):
            raise InputError(
                f"backbone: even in evaluation mode, what {config.backbone} makes of an image depends on its "
                "batch, as with track_running_stats=False. It needs `bn_eval: batch`, and cannot be frozen."
            )
        has_norm = any(isinstance(each, _BatchNorm) for each in module.modules())
        self.normalised = batchwise or (has_norm and not self.frozen)
        module.train(not self.frozen)
        self._held: dict[str, Tensor] = {}

    @property
    def module(self) -> nn.Module:
        return self._module

    def features(
        self,
        images: Tensor,
        norm: Norm,
        batches: int = 1,
        trunk: Tensor | None = None,
        gates: Tensor | None = None,
    ) -> Tensor:
        if gates is not None:
            raise InputError("method: only the backbone conv has gates")
        module, norm = self._module, Norm.RUNNING if self.frozen else norm
        modes = {layer: layer.training for layer in module.modules()}
        module.train(norm.trains)
        if norm is Norm.TRANSDUCTIVE:
            for layer in modes:
                layer.training = isinstance(layer, _BatchNorm)
        tensors = self._held | self.operands(trunk)
        if norm in (Norm.BATCH, Norm.TRANSDUCTIVE):
            tensors |= {name: tensors.get(name, own).clone() for name, own in module.named_buffers()}
        images = images.to(memory_format=self._order)
        parts = images.chunk(batches if self.normalised and norm is not Norm.RUNNING else 1)
        with torch.autocast(images.device.type, torch.bfloat16, enabled=self._half), self.passes.unwatched():
            found = [functional_call(module, tensors, (aligned(part),)).to(images.dtype) for part in parts]
        for layer, training in modes.items():
            vars(layer)["training"] = training
        return torch.cat(found) if len(found) > 1 else found[0]

    def statistics(self) -> list[Tensor]:
        return [] if self.frozen else [each.detach() for each in self._others().values()]

    def holding(self, weights: Tensor, statistics: list[Tensor]) -> Self:
        other = copy.copy(self)
        other.weights, other.parameters = weights, ()
        other._held = dict(zip(self._others(), statistics, strict=False))
        return other

    def named_tensors(self) -> dict[str, Tensor]:
        """Under "attributes", its layers' plain numbers are JSON."""
        named, numbers = self.layout.split(self.weights) | self._others() | self._held, {}
        for path, own in self.attributes(copied=False).items():
            named |= {f"{path}.{name}".lstrip("."): v for name, v in own.items() if isinstance(v, Tensor)}
            numbers[path] = {
                name: v for name, v in own.items() if name != "training" and not isinstance(v, Tensor)
            }
        return named | {"attributes": torch.tensor(list(json.dumps(numbers).encode()), dtype=torch.uint8)}

    def _others(self) -> dict[str, Tensor]:
        """Its buffers, which a pass may replace, and its frozen parameters."""
        everything = (*self._module.named_parameters(), *self._module.named_buffers())
        return {name: each for name, each in everything if name not in self.layout.shapes}


def _build(config: Config, seed: int) -> tuple[nn.Module, tuple[int, ...], bool]:
    """On the CPU and from a seed of its own, so that every device and method starts from the same weights.

    Also gives the features' shape, and whether in evaluation mode they depend on an image's batch.
    """
    options = dict(config.part_options["backbone"])
    images = torch.linspace(0, 1, 6 * config.image_size**2).view(2, 3, config.image_size, -1)
    with global_rng.kept(images.device):
        global_rng.seed_all(seed, images.device)
        module = build_module(config)
        with torch.no_grad():
            output = module.to(images).eval()(images)  # This also gives lazy layers their weights.
            beside_another = module(images[[0, 0]])
    if not (isinstance(output, Tensor) and output.dim() == 2 and len(output) == 2 and output.numel()):
        got = tuple(output.shape) if isinstance(output, Tensor) else f"a {type(output).__name__}"
        raise InputError(
            f"backbone: for images {tuple(images.shape)}, {config.backbone} should give features (2, size), "
            f"and gives {got}. End it with pooling or nn.Flatten(), and return one tensor."
        )
    batchwise = bool((output[0] - beside_another[0]).abs().max() > 1e-3 * output.abs().max())
    return (module.requires_grad_(False) if options["frozen"] else module), (output.shape[1],), batchwise
