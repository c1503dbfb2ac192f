"""The backbone of `protocol: tasks`, as a function of images and a vector of weights."""

from math import prod

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from seqml.config.few_shot import NetworkConfig
from seqml.networks.conv import CHANNELS, ConvTrunk
from seqml.networks.fast.folding import patch_moments
from seqml.networks.module import ModuleTrunk
from seqml.networks.norm import Norm
from seqml.rng import Streams

_MOMENTS = WeakIdKeyDictionary()


class Embedder:
    """With `running`, batch norm reads running statistics, and otherwise takes each batch's own."""

    training = False

    def __init__(self, config: NetworkConfig, channels: int, streams: Streams, running: bool) -> None:
        self.backbone: ConvTrunk | ModuleTrunk
        if config.backbone == "conv":
            self.backbone = ConvTrunk(config, streams, normalised=True, channels=channels, keras=True)
            self.channels = channels
        else:
            self.backbone, self.channels = ModuleTrunk(config, streams, running), CHANNELS
        self.size, self.running = prod(self.backbone.shape), running

    @property
    def transductive(self) -> bool:
        return self.backbone.normalised and not self.running

    def embed(self, images: Tensor, weights: Tensor | None = None) -> Tensor:
        """Return (images, size), for images that are one batch."""
        backbone, weights = self.backbone, self.backbone.weights if weights is None else weights
        if self.running and backbone.normalised:
            return self._features(images, Norm.RUNNING, weights)
        if isinstance(backbone, ConvTrunk):
            moments = _MOMENTS[images] if images in _MOMENTS else patch_moments(images[None])
            return backbone.side_by_side(images[None], backbone.layout.operands(weights[None]), moments)[0]
        return self._features(images, Norm.TRACK if self.training else Norm.TRANSDUCTIVE, weights)

    def track(self, images: Tensor) -> Tensor:
        """Embed a training batch by its own statistics, which the running ones then follow."""
        # These strides lead torch to its fast convolution and pooling.
        images = images.clone(memory_format=torch.channels_last) if images.dim() == 4 else images
        return self._features(images, Norm.TRACK, self.backbone.weights)

    def keep_moments(self, images: Tensor) -> Tensor:
        """Return the images, whose patches' moments then serve all their passes through `conv`."""
        if isinstance(self.backbone, ConvTrunk) and not self.running:
            _MOMENTS[images] = patch_moments(images[None])
        return images

    def _features(self, images: Tensor, norm: Norm, weights: Tensor) -> Tensor:
        return self.backbone.features(images, norm, 1, weights).flatten(1).to(weights.dtype)
