"""Augmentations. Each takes images (n, channels, H, W) in [0, 1] and changes every one in its own way."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from seqml.data.episodes import Episodes
from seqml.deferred import torch
from seqml.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

    from seqml.rng import Streams

    Draw = Callable[[Callable[[Any], Any]], Tensor]

JITTER = 0.4
LUMA = (0.299, 0.587, 0.114)


def crop(images: Tensor, draw: Draw) -> Tensor:
    """Shift by up to an eighth of the side."""
    return shift(images, draw, max(1, images.shape[2] // 8))


def shift(images: Tensor, draw: Draw, most: int) -> Tensor:
    """Shift by up to `most` pixels each way. The edge's pixels fill the gap."""
    count, _, side, _ = images.shape
    places = partial(torch.arange, device=images.device)
    shifts = draw(lambda rng: rng.integers(-most, most + 1, (2, count, 1)))
    rows, columns = (places(side) + shifts).clamp(0, side - 1)
    return images.movedim(1, 3)[places(count)[:, None, None], rows[:, :, None], columns[:, None]].movedim(
        3, 1
    )


def flip(images: Tensor, draw: Draw) -> Tensor:
    """Mirror half of them, from left to right."""
    return images.flip(3).where(draw(lambda rng: rng.random((len(images), 1, 1, 1)) < 0.5), images)


def jitter(images: Tensor, draw: Draw) -> Tensor:
    """Scale brightness, contrast and saturation, in that order, each by a factor from 0.6 to 1.4."""

    def grey(x: Tensor) -> Tensor:
        return (
            x
            if x.shape[1] == 1
            else sum((w * x[:, c : c + 1] for c, w in enumerate(LUMA[1:], 1)), LUMA[0] * x[:, :1])
        )

    brightness, contrast, saturation = draw(
        lambda rng: rng.uniform(1 - JITTER, 1 + JITTER, (3, len(images), 1, 1, 1))
    )
    x = (images * brightness).clamp(0, 1)
    x = grey(x).mean((2, 3), keepdim=True).lerp(x, contrast).clamp(0, 1)
    return grey(x).lerp(x, saturation).clamp(0, 1)


def augmented(config: Any, streams: Streams, batch: Episodes, stream: str) -> Episodes:
    """Apply `config.augment`. Each `stream` has draws of its own, so methods see shared episodes alike."""
    if not config.augment:
        return batch
    both = torch.cat([batch.support, batch.query], -4)
    images = both.flatten(0, -4)
    for name in config.augment:
        change, shape = config.plugins.definition("augment", name), images.shape
        images = (
            change(images.contiguous())
            if ":" in name
            else change(images, partial(streams.draw, f"augment {stream}"))
        )
        if not isinstance(images, torch.Tensor) or (images.shape, images.dtype) != (shape, both.dtype):
            got = (
                (tuple(images.shape), images.dtype)
                if isinstance(images, torch.Tensor)
                else type(images).__name__
            )
            raise InputError(
                f"augment: {name} should return images as it got them, {tuple(shape), both.dtype}; got {got}"
            )
    images = images.contiguous(memory_format=torch.channels_last).unflatten(0, both.shape[:-3])
    support, query = images.split([batch.support.shape[-4], batch.query.shape[-4]], -4)
    return batch.with_items(support, query)
