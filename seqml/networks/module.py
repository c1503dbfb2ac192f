"""Any `nn.Module` from images, vectors or texts to features, as a trunk."""

import copy
import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, Self, TypeGuard

import torch
from torch import Tensor, nn
from torch.autograd.graph import disable_saved_tensors_hooks
from torch.func import functional_call
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.parameter import is_lazy

from seqml import global_rng
from seqml.config.few_shot import NetworkConfig
from seqml.data.items import text_rows, texts
from seqml.errors import InputError
from seqml.networks.alignment import align_layers
from seqml.networks.backbones.building import build_module, describe_function, held_layers
from seqml.networks.backbones.checks import check_trainable, constants, staying
from seqml.networks.backbones.trainable import choose_trainable
from seqml.networks.fast.cpu import fast_cpu
from seqml.networks.fast.rerouting import Rerouting, takes_channels_last
from seqml.networks.layout import Layout, aligned
from seqml.networks.norm import Norm
from seqml.networks.statistics import PastStatistics
from seqml.networks.support_statistics import by_support
from seqml.networks.trunk import Trunk
from seqml.rng import Streams

NO_RECOMPUTING = (
    "torch.utils.checkpoint would compute a block again after this pass, with other weights, statistics or "
    "modes than it has now. Take it out of the backbone, with any other hook on saved tensors."
)


class ModuleTrunk(Trunk):
    """`weights` holds the parameters that require gradients. With none of those, it is frozen."""

    _batchwise: bool
    """Whether even in evaluation an image's features depend on its batch, or on chance."""
    probe: Tensor
    """Two made-up inputs."""
    _checked_constants: set[str]
    """The tensors that the first training pass must leave as they are."""

    def __init__(self, config: NetworkConfig, streams: Streams, running: bool, domains: int = 0) -> None:
        """With `running`, scoring reads running statistics, which it keeps for so many `domains`."""
        self._name, self._half = config.backbone, config.precision == "bf16"
        self._users = "backbone" in config.plugins.sources
        self.description = describe_function(config)
        self._build(config, streams)
        module = self._module
        trained = {name: weights for name, weights in module.named_parameters() if weights.requires_grad}
        self.layout = Layout({name: tuple(weights.shape) for name, weights in trained.items()})
        parts = [weights.detach().flatten() for weights in trained.values()]
        self.weights = (torch.cat(parts) if parts else streams.send([])).requires_grad_()
        self._adopt(list(trained.values()))
        self.frozen = not trained
        if self._batchwise and (self.frozen or running):
            if self._is_random():
                raise InputError(
                    f"backbone: even in evaluation mode, {config.backbone} gives other features at each "
                    "pass. If it calls F.dropout, pass training=self.training."
                )
            raise InputError(
                f"backbone: even in evaluation mode, what {config.backbone} makes of an image depends on its "
                "batch, as with track_running_stats=False. It needs `bn_eval: batch` or `labels: shared`, "
                "and cannot be frozen."
            )
        self._stand_ins: dict[str, Tensor] = {}
        self._method_is_users = "method" in config.plugins.sources
        self._frozen_as_built = {
            name: tensor.detach().clone() if self._method_is_users else tensor.detach()
            for name, tensor in self._others().items()
            if self.frozen or isinstance(tensor, nn.Parameter)
        }
        if domains < 2:
            self._checked_constants = set()
        if domains and not self.frozen:
            self.past = PastStatistics.of(module, self.held, domains)
        self.set_modes(Norm.TRACK)
        align_layers(module)

    def _build(self, config: NetworkConfig, streams: Streams) -> None:
        """Make the module on the CPU, from a seed of its own, so that all devices and methods start alike."""
        like = torch.empty(0, device=streams.device, dtype=streams.dtype)
        with global_rng.kept(streams.device), torch.no_grad():
            global_rng.seed_all(int(streams["init"].integers(2**63)), streams.device)
            with torch.enable_grad():
                module = self._module = build_module(config)
            if any(map(is_lazy, [*module.parameters(), *module.buffers()])):
                with modes_kept(module):  # Any other first pass is on the device, since it may cache tensors.
                    module.to("cpu", torch.float32).eval()
                    module(as_argument(two_inputs(config, torch.empty(0))))
            channels = max((min(w.shape[:2]) for w in module.parameters() if w.dim() > 1), default=0)
            suits = not self._users or takes_channels_last(module)
            self.fast_cpu = fast_cpu(streams.device, channels, config.image_size) if suits else None
            choose_trainable(module, config)
            # What a pass adds to the attributes later is a cache, and may change.
            self._checked_constants = set(constants(module)) if self._users else set()
            held = held_layers(module)
            module.eval()
            move(module, like)
            items = self.probe = two_inputs(config, like)
            output = self._checked(module(as_argument(items.clone())), items)  # It may change its input.
            beside_another = module(as_argument(items[[0, 0]]))
        self.shape = (output.shape[1],)
        self._batchwise = _first_differs(output, beside_another)
        self.hold(held)

    @torch.no_grad()
    def _is_random(self) -> bool:
        with global_rng.kept(self.probe.device):
            return _first_differs(*(self._module(as_argument(self.probe.clone())) for _ in range(2)))

    @property
    def module(self) -> nn.Module:
        return self._module

    def check_trainable(self) -> None:
        if self._users:
            check_trainable(self._module, self.held)

    @torch.no_grad()
    def check_by_support(self) -> None:
        """Refuse a module whose queries would still depend on one another."""
        layers, items = partial(self.features, norm=Norm.TRANSDUCTIVE), self.probe
        with global_rng.kept(items.device):
            if self._users and _first_differs(*by_support(layers, items, items[[0, 0]])):
                raise InputError(
                    f"bn_eval: what {self._name} makes of an image depends on chance, or on its batch in "
                    "another way than by torch's batch norm, so the support set cannot stand in for that."
                )

    def hold(self, layers: set[nn.Module]) -> None:
        """Keep these layers in evaluation mode, in training as in scoring."""
        self.held = layers
        others = set(self._module.modules()) - layers
        self.normalised = self._batchwise or any(isinstance(layer, _BatchNorm) for layer in others)

    def features(
        self,
        images: Tensor,
        norm: Norm,
        batches: int = 1,
        trunk: Tensor | None = None,
        gates: Tensor | None = None,
        domain: int | Tensor | None = None,
    ) -> Tensor:
        if gates is not None:
            raise InputError("method: only the backbone conv has gates")
        norm = Norm.RUNNING if self.frozen else norm
        tensors = self._stand_ins | self.operands(trunk) | self._buffers_for(norm, domain)
        if self._users:  # Their code may change its input, and `view` may fail with the channels last.
            last = self.fast_cpu and images.dim() == 4
            images = images.clone(memory_format=torch.channels_last if last else torch.contiguous_format)
        parts = images.chunk(batches if self.normalised and norm is not Norm.RUNNING else 1)
        # Only the module as it stands, without batch norm, can be run again during the backward pass.
        repeatable = trunk is None and norm.trains == self._module.training and not self.normalised
        guarded = self._users and torch.is_grad_enabled() and not repeatable
        first_training = norm.trains and torch.is_grad_enabled() and bool(self._checked_constants)
        with (
            staying(self._module, self._checked_constants) if first_training else nullcontext(),
            modes_kept(self._module),
            torch.autocast(images.device.type, torch.bfloat16, enabled=self._half),
            self.passes.unwatched(),
            Rerouting() if self.fast_cpu else nullcontext(),
            disable_saved_tensors_hooks(NO_RECOMPUTING) if guarded else nullcontext(),
        ):
            self.set_modes(norm)
            outputs = [
                self._checked(functional_call(self._module, tensors, (as_argument(aligned(x)),)), x)
                for x in parts
            ]
        if first_training:
            self._checked_constants = set()
        if self.past and norm is Norm.TRACK and self._may_be_past(domain):
            self.past.write(domain, tensors)
        features = torch.cat(outputs) if len(outputs) > 1 else outputs[0]
        return features.to((images if images.is_floating_point() else self.weights).dtype)

    def begin_domain(self, domain: int) -> None:
        if self.past:
            self.past.write(self.domain, dict(self._module.named_buffers()))
        self.domain = domain

    def buffers(self) -> dict[str, Tensor]:
        return {} if self.frozen else {name: buffer.detach() for name, buffer in self._module.named_buffers()}

    def constants(self) -> dict[str, Tensor]:
        named = dict(self._module.named_parameters()) | dict(self._module.named_buffers())
        return {name: named[name].detach() for name in self._frozen_as_built}

    def frozen_weights(self) -> dict[str, Tensor]:
        """A pretrained model's are in its files."""
        frozen, changed = super().frozen_weights(), self.tensors()
        return {name: x for name, x in frozen.items() if name in changed or self._name != "pretrained"}

    def without_frozen(self, named: dict[str, Tensor]) -> dict[str, Tensor]:
        named = super().without_frozen(named)
        # Another release of its library may have other layers.
        if self.frozen and self._name == "pretrained":
            del named["trunk.attributes"]
        return named

    def tensors(self) -> dict[str, Tensor]:
        """A user's method may change frozen weights too, as when it merges an adapter into them."""
        tensors = super().tensors()
        for name, now in self.constants().items() if self._method_is_users else ():
            if not now.equal(self._frozen_as_built[name]):
                tensors[f"trunk.{name}"] = now
        return tensors

    def load(self, tensors: Mapping[str, Tensor]) -> None:
        super().load(tensors)
        for name, constant in self.constants().items():
            if not constant.equal(saved := tensors.get(f"trunk.{name}", self._frozen_as_built[name])):
                constant.copy_(saved)
        for name in self.buffers():
            self._module.get_buffer(name).data = tensors[f"trunk.{name}"]

    def holding(self, tensors: Mapping[str, Tensor]) -> Self:
        other = copy.copy(self)
        other.weights, other.parameters = tensors["trunk"], ()
        given = {name.removeprefix("trunk."): x for name, x in tensors.items() if name.startswith("trunk.")}
        other._stand_ins = self._frozen_as_built | given if self._method_is_users else given
        return other

    def of_module(self) -> Self:
        like = next(self._module.parameters(), self.weights)
        move(self._module, like)
        parts = [self._module.get_parameter(name).flatten() for name in self.layout.shapes]
        return self.holding({"trunk": torch.cat(parts) if parts else like.new_empty(0)})

    def named_tensors(self, domain: int | None = None) -> dict[str, Tensor]:
        """Under "attributes", its layers' plain numbers are JSON. "held" marks those in evaluation mode."""
        named = self.layout.split(self.weights) | self._others() | self._stand_ins | self._past_of(domain)
        numbers = {}
        for path, plain in self.attributes().items():
            named |= {f"{path}.{name}".lstrip("."): v for name, v in plain.items() if isinstance(v, Tensor)}
            numbers[path] = {
                name: v for name, v in plain.items() if name != "training" and not isinstance(v, Tensor)
            }
        if self.held and not self.frozen:
            named["held"] = torch.tensor([layer in self.held for layer in self._module.modules()])
        return named | {"attributes": torch.tensor(list(json.dumps(numbers).encode()), dtype=torch.uint8)}

    def _buffers_for(self, norm: Norm, domain: int | Tensor | None) -> dict[str, Tensor]:
        """Return what stands in for the module's buffers, which only the current domain's training moves."""
        current = domain is None or (isinstance(domain, int) and domain == self.domain)
        copies = {}
        if norm is not Norm.RUNNING and not (norm is Norm.TRACK and current):
            buffers = self._module.named_buffers()
            copies = {name: self._stand_ins.get(name, buffer).clone() for name, buffer in buffers}
        return copies | self._past_of(domain)

    def _may_be_past(self, domain: int | Tensor | None) -> TypeGuard[int | Tensor]:
        """A tensor's value is not read, which would wait for the device."""
        return isinstance(domain, Tensor) or (domain is not None and domain < self.domain)

    def _past_of(self, domain: int | Tensor | None) -> dict[str, Tensor]:
        """Return a past domain's statistics. Any other has the module's own."""
        if self.past is None or not self._may_be_past(domain):
            return {}
        past = self.past.read(domain)
        if isinstance(domain, Tensor):
            current = dict(self._module.named_buffers()) | self._stand_ins
            is_past = domain.reshape(()) < self.domain
            return {name: buffer.where(is_past, current[name]) for name, buffer in past.items()}
        return past

    def _others(self) -> dict[str, Tensor]:
        """Its buffers, which a pass may replace, and its frozen parameters."""
        everything = (*self._module.named_parameters(), *self._module.named_buffers())
        return {name: tensor for name, tensor in everything if name not in self.layout.shapes}

    def _checked(self, output: Any, images: Tensor) -> Tensor:
        if isinstance(output, Tensor):
            features = torch.atleast_2d(output)  # A bare squeeze() drops the batch of a single image.
            if features.dim() == 2 and len(features) == len(images) and features.numel():
                return features
        got = tuple(output.shape) if isinstance(output, Tensor) else f"a {type(output).__name__}"
        mode = "training" if self._module.training else "evaluation"
        raise InputError(
            f"backbone: for inputs {tuple(images.shape)}, {self._name} should give features "
            f"({len(images)}, size), and gives {got} in {mode} mode. End it with pooling or nn.Flatten(), "
            "and return one tensor."
        )


def two_inputs(config: NetworkConfig, like: Tensor) -> Tensor:
    """Return made-up items of the trial's kind, to try a module on."""
    if config.inputs == "texts":
        return torch.from_numpy(text_rows(["What is one and one?", "Please say it again."])).to(like.device)
    shape = (3, config.image_size, config.image_size) if config.inputs == "images" else (int(config.inputs),)
    return torch.linspace(0, 1, 2 * math.prod(shape)).view(2, *shape).to(like)


def as_argument(items: Tensor) -> Any:
    """Return what a module is called with: a tensor, or the strings of texts."""
    return items if items.is_floating_point() else texts(items)


def _first_differs(features: Tensor, others: Tensor) -> bool:
    """Whether the first image's features differ by more than rounding."""
    return bool((features[0] - others[0]).abs().max() > 1e-3 * features.abs().max())


@contextmanager
def modes_kept(module: nn.Module) -> Iterator[None]:
    """Afterwards, each layer is in training or evaluation mode as it was before."""
    before = {layer: layer.training for layer in module.modules()}
    try:
        yield
    finally:
        for layer, training in before.items():
            vars(layer)["training"] = training


def move(module: nn.Module, like: Tensor) -> None:
    """Give a module this device and dtype, with the tensors that its layers keep as plain attributes."""
    module.to(like)
    for layer in module.modules():
        for name, value in vars(layer).items():
            if type(value) is Tensor:
                vars(layer)[name] = value.to(like.device, like.dtype if value.is_floating_point() else None)
