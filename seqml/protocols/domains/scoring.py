"""A domain's accuracy on its fixed evaluation episodes."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from numbers import Integral

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqml.data.episodes import Sampler
from seqml.errors import Diverged, InputError
from seqml.learners.base import Learner
from seqml.methods.base import Method
from seqml.networks.fast.lookup import looked_up
from seqml.networks.module import modes_kept
from seqml.networks.norm import Norm
from seqml.protocols.sampling import correct
from seqml.rng import generator


def evaluation_episodes(sampler: Sampler, part: str, count: int) -> NDArray[np.int64]:
    """Draw them from a generator of their own, so that they depend on the split and their shape alone."""
    return sampler.indices(generator("evaluation", part), count)


def accuracy(
    method: Method,
    sampler: Sampler,
    part: str,
    index: NDArray[np.int64],
    domains: NDArray[np.int64],
    started: bool,
) -> float:
    """Return it in percent, with each episode scored as the method scores its entry in `domains`."""
    right = 0.0
    for domain in np.unique(domains).tolist():
        head, gates = method.scoring(domain) if started else (0, None)
        snapshot = method.scored_by(domain)
        learner = method.learner if snapshot is None else snapshot.scorer()
        right += right_answers(learner, sampler, index[domains == domain], head, gates, method.context.alive)
    if math.isnan(right):
        raise Diverged(f"predictions on {part} episodes were not finite")
    return 100 * right / (len(index) * sampler.ways * sampler.queries)


@torch.no_grad()
def right_answers(
    learner: Learner,
    sampler: Sampler,
    index: NDArray[np.int64],
    head: int,
    gates: Tensor | None,
    alive: Callable[[], None],
) -> float:
    """Count them on these episodes, each of which is normalised apart. It is NaN if a logit is not finite."""
    config, network = learner.config, learner.network
    scorer = learner.scorer().shaped(ways=sampler.ways, shots=sampler.shots, queries=sampler.queries)
    # The stages before the first that takes a batch's statistics treat an image alike in every episode.
    stages = [partial(network.backbone.features, norm=Norm.RUNNING, gates=gates, domain=head)]
    if learner.adapts_trunk and not network.backbone.frozen:
        stages = []
    elif config.bn_eval == "running" and not learner.adapts_trunk:
        stages.append(partial(network.embed, domain=head, norm=Norm.RUNNING))
    elif network.backbone.normalised:
        stages = []
    right = torch.zeros((), dtype=torch.float64, device=sampler.device)
    for episodes in looked_up(sampler, index, stages, head, alive):
        features = episodes if stages else scorer.features(episodes, gates=gates)
        logits = scorer.logits(episodes) if len(stages) == 2 else scorer.head_logits(features)
        right += correct(logits, episodes.query_labels).sum()
        alive()
    return right.item()


@torch.no_grad()
def routes(
    method: Method, sampler: Sampler, index: NDArray[np.int64], load_split: Callable[[], None]
) -> NDArray[np.int64]:
    """Return the domain that the method chooses for each episode. A user's module computes as in scoring."""
    chosen: list[int] = []
    backbone, users = method.network.backbone, "method" in method.config.plugins.sources
    with modes_kept(backbone.module) if users else nullcontext():
        if users:
            backbone.set_modes(Norm.RUNNING)
        for episode in torch.from_numpy(index).to(sampler.device):
            load_split()
            domain = method.route(sampler.divide(sampler.items(episode), None, 0).support)
            domain = domain.item() if isinstance(domain, Tensor) and domain.numel() == 1 else domain
            if not (isinstance(domain, Integral) and 0 <= int(domain) <= method.domain):
                raise InputError(
                    f"method: route() should return a domain from 0 to {method.domain}; got {domain!r:.80}"
                )
            chosen.append(int(domain))
            method.context.alive()
    return np.array(chosen, np.int64)
