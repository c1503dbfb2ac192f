"""A backbone and an inner learner, whose meta-learned weights make one vector, phi."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from seqml.errors import InputError
from seqml.inner.base import Context, InnerLearner
from seqml.networks.contents import contents, dense_tensors
from seqml.networks.conv import ConvTrunk
from seqml.networks.embedder import Embedder
from seqml.networks.fast.layers import twice_differentiable
from seqml.networks.layout import Layout
from seqml.protocols.tasks.settings import TasksConfig
from seqml.rng import Streams


class Network:
    """phi has the backbone's weights, and then the inner learner's parameters."""

    def __init__(self, config: TasksConfig, channels: int, streams: Streams) -> None:
        self.config, self.embedder = config, Embedder(config, channels, streams, running=config.growing)
        self.backbone = backbone = self.embedder.backbone
        options = config.part_options["inner"]
        self._context = Context(options, self.embedder, config.ways, config.growing, streams["init"])
        self.inner: InnerLearner = config.definition("inner")(self._context)
        self.inner.setup()
        if hasattr(self.inner, "trunk"):
            raise InputError("inner: the backbone's weights are stored as `trunk`, so rename that attribute")
        if self.inner.adapts_backbone and backbone.frozen:
            raise InputError(f"inner: {config.inner} adapts the backbone, which is frozen")
        self._move_inner(backbone.weights)
        prefix = "" if isinstance(backbone, ConvTrunk) else "trunk."
        shapes = {prefix + name: shape for name, shape in backbone.layout.shapes.items()}
        self.layout = Layout(shapes | {name: tuple(x.shape) for name, x in self._parameters().items()})
        self.initial_phi = torch.cat([x.detach().flatten() for x in self.leaves()])

    def leaves(self) -> list[Tensor]:
        """Return the parts of phi that are in use, to take gradients for."""
        return [self.backbone.weights, *self._parameters().values()]

    @contextmanager
    def using(self, phi: Tensor, rng: np.random.Generator, training: bool = False) -> Iterator[InnerLearner]:
        """Give the inner learner with these weights, for meta-training or for scoring."""
        context, parts = self._context, self.layout.split(phi.detach())
        self.backbone.weights.data = phi.detach()[: len(self.backbone.weights)].clone()
        self._move_inner(phi)
        for name, parameter in self._parameters().items():
            parameter.data = parts[name].clone()
        for _, value in contents(self.inner):
            if isinstance(value, nn.Module):
                value.training = training
        context.rng, self.embedder.training = rng, training
        context.second_order = training and getattr(self.config, "meta_gradient", None) == "second"
        context.rate_scale = 1.0 if training else self.config.eval_lr_scale
        with torch.set_grad_enabled(training), twice_differentiable(context.second_order):
            yield self.inner

    def predict(self, state: object, inputs: Tensor, labels: int) -> Tensor:
        """Return the inner learner's logits, when it has met so many labels."""
        logits, wanted = self.inner.predict(state, inputs), (len(inputs), labels)
        if not isinstance(logits, Tensor) or logits.shape != wanted:
            got = tuple(logits.shape) if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
            raise InputError(f"inner: predict() should give {wanted}: (inputs, labels so far); got {got}")
        return logits

    def named_tensors(self, phi: Tensor) -> dict[str, Tensor]:
        """Return phi by name, with all else that scoring reads."""
        named = {f"trunk.{name}": tensor for name, tensor in self.backbone.named_tensors().items()}
        if isinstance(self.backbone, ConvTrunk):
            named = {"trunk.statistics": self.backbone.stats} if self.config.growing else {}
        return named | dense_tensors(self.inner) | self.layout.split(phi)

    def _parameters(self) -> dict[str, Tensor]:
        """Return the inner learner's, each under one name. A resumed trial may have replaced them."""
        held = contents(self.inner)
        trained = {id(x): (name, x) for name, x in held if isinstance(x, nn.Parameter) and x.requires_grad}
        return dict(trained.values())

    def _move_inner(self, like: Tensor) -> None:
        for x in dense_tensors(self.inner).values():
            x.data = x.data.to(like.device, like.dtype if x.is_floating_point() else None)
