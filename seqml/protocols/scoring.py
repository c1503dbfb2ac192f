"""A domain's accuracy on its fixed evaluation episodes."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from seqml.data.episodes import Sampler
from seqml.fast.lookup import looked_up
from seqml.learners.base import Learner, through
from seqml.networks.trunk_heads import Norm
from seqml.protocols.run import Diverged, correct
from seqml.rng import generator


@torch.no_grad()
def accuracy(
    learner: Learner, sampler: Sampler, part: str, head: int, gates: Tensor | None, alive: Callable[[], None]
) -> float:
    """In percent. The episodes depend on the split and their shape alone; each is normalised apart."""
    config, network = learner.config, learner.network
    norm = Norm.RUNNING if config.bn_eval == "running" else Norm.BATCH
    stages = [
        partial(network.features, norm=norm, gates=gates),
        partial(network.embed, domain=head, norm=norm),
    ]
    # The stages before the first that takes a batch's statistics treat an image alike in every episode.
    alike = 2 if norm is Norm.RUNNING else 0 if network.normalised else 1
    index = sampler.indices(generator("evaluation", part), config.eval_tasks)
    right = torch.zeros((), dtype=torch.float64, device=sampler.device)
    for episodes in looked_up(sampler, index, stages[:alike], head, alive):
        for stage in stages[alike:]:
            episodes = through(episodes, partial(stage, batches=len(episodes)))
        right += correct(learner.logits(episodes)).sum()
        alive()
    if right.isnan():
        raise Diverged(f"predictions on {part} episodes were not finite")
    return 100 * right.item() / (config.eval_tasks * config.ways * config.queries)
