"""A domain's accuracy on its fixed evaluation episodes."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqml.data.episodes import Sampler
from seqml.errors import Diverged
from seqml.learners.base import Learner
from seqml.networks.fast.lookup import looked_up
from seqml.networks.norm import Norm
from seqml.protocols.sampling import correct
from seqml.rng import generator


def evaluation_episodes(sampler: Sampler, part: str, count: int) -> NDArray[np.int64]:
    """Draw them from a generator of their own, so that they depend on the split and their shape alone."""
    return sampler.indices(generator("evaluation", part), count)


@torch.no_grad()
def accuracy(
    learner: Learner,
    sampler: Sampler,
    part: str,
    count: int,
    head: int,
    gates: Tensor | None,
    alive: Callable[[], None],
) -> float:
    """Return the accuracy in percent on so many episodes, each of which is normalised apart."""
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
    for episodes in looked_up(sampler, evaluation_episodes(sampler, part, count), stages, head, alive):
        features = episodes if stages else scorer.features(episodes, gates=gates)
        logits = scorer.logits(episodes) if len(stages) == 2 else scorer.head_logits(features)
        right += correct(logits, episodes.query_labels).sum()
        alive()
    if right.isnan():
        raise Diverged(f"predictions on {part} episodes were not finite")
    return 100 * right.item() / (count * sampler.ways * sampler.queries)
