"""How the built-in protocols draw episodes, and count the right answers."""

import os
from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from seqml.data.dataset import Dataset
from seqml.data.device_cache import DeviceCache
from seqml.data.episodes import Sampler
from seqml.networks.fast.lookup import FrozenSampler
from seqml.networks.trunk import Trunk
from seqml.protocols.episodic import EpisodicConfig
from seqml.rng import Streams


def make_sampler(
    config: EpisodicConfig,
    dataset: Dataset,
    part: str,
    channels: int,
    streams: Streams,
    backbone: Trunk | None,
    alive: Callable[[], None],
    device_cache: DeviceCache | None = None,
    fixed: bool = False,
) -> Sampler:
    """A backbone's features are kept if it is frozen, or `fixed` by the time that they are read.

    Those of augmented images are not, since they never repeat. A rehearsal reads too few to embed them all.
    """
    ways, shots, queries = config.shape(part).values()
    split, rotates = dataset.splits[part], config.rotates(dataset, part)
    arguments = split, ways, shots, queries, rotates, channels, streams.device, streams.dtype
    augmented = part == "train" and config.flat().get("augment")
    if backbone and (backbone.frozen or fixed) and not augmented and "SEQML_REHEARSAL" not in os.environ:
        return FrozenSampler(*arguments, backbone, alive, device_cache=device_cache)
    return Sampler(*arguments, device_cache=device_cache)


def skip_embedding(samplers: Iterable[Sampler]) -> float:
    """Make up a frozen backbone's features, and return the seconds that the true ones would take."""
    return sum(sampler.fake_features() for sampler in samplers if isinstance(sampler, FrozenSampler))


def correct(logits: Tensor, labels: Tensor) -> Tensor:
    """Count the right answers among logits (..., queries, ways).

    The count is NaN where a logit is not finite, which an argmax would pass off as chance.
    """
    right = (logits.argmax(-1) == labels).sum(-1, dtype=torch.float64)
    return right.where(logits.isfinite().flatten(-2).all(-1), torch.nan)
