"""Tells which domain an episode comes from, by its support set."""

import hashlib
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from seqml.data.episodes import Sampler
from seqml.networks.norm import Norm
from seqml.networks.trunk import Trunk
from seqml.rng import generator

TRAINING_EPISODES = 20
"""A domain's mean is taken over the support sets of so many."""


class NearestMean:
    """Compares mean features of the backbone as it was before training.

    Those never drift, so a mean that is taken in scoring is the one that training could have kept.
    """

    def __init__(self, backbone: Trunk, samplers: Sequence[Sampler], alive: Callable[[], None]) -> None:
        self._backbone = backbone.holding({name: x.clone() for name, x in backbone.tensors().items()})
        self._samplers, self._alive = samplers, alive
        self._of_domains: dict[int, Tensor] = {}
        self._of_supports: dict[bytes, Tensor] = {}
        """Each domain's episodes come again after every later domain."""

    @torch.no_grad()
    def __call__(self, support: Tensor, domains: int) -> int:
        """Return the nearest of the first so many domains. One that came back has its latest place."""
        key = hashlib.sha256(support.numpy(force=True).tobytes()).digest()
        if key not in self._of_supports:
            self._of_supports[key] = self._mean(support)
        means = torch.stack([self._of_domain(domain) for domain in range(domains)])
        distances = (means - self._of_supports[key]).square().sum(1)
        return domains - 1 - int(distances.flip(0).argmin())

    def _of_domain(self, domain: int) -> Tensor:
        if domain not in self._of_domains:
            sampler = self._samplers[domain]
            if sampler.device_cache:
                sampler.device_cache.switch_to(("train", domain))
            index = torch.from_numpy(sampler.indices(generator("routing"), TRAINING_EPISODES))
            supports = (
                sampler.divide(sampler.items(one), None, domain).support for one in index.to(sampler.device)
            )
            self._of_domains[domain] = torch.stack([self._mean(support) for support in supports]).mean(0)
        return self._of_domains[domain]

    def _mean(self, items: Tensor) -> Tensor:
        self._alive()
        return self._backbone.features(items, Norm.RUNNING).flatten(1).float().mean(0)
