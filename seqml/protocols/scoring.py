"""A domain's accuracy on its fixed evaluation episodes."""

import torch
from torch import Tensor

from seqml.data.episodes import Sampler
from seqml.learners.base import Learner, through
from seqml.networks.trunk_heads import Norm
from seqml.protocols.run import Diverged, correct
from seqml.streams import generator

EPISODES_AT_ONCE = 4


@torch.no_grad()
def accuracy(learner: Learner, sampler: Sampler, part: str, head: int, gates: Tensor | None = None) -> float:
    """In percent. The episodes depend on the split and their shape alone; each is normalised apart."""
    config, network = learner.config, learner.network
    norm = Norm.RUNNING if config.bn_eval == "running" else Norm.BATCH
    index = torch.from_numpy(sampler.indices(generator("evaluation", part), config.eval_tasks))
    right = torch.zeros((), dtype=torch.float64, device=sampler.device)
    for chunk in index.to(sampler.device).split(EPISODES_AT_ONCE):
        count = len(chunk)
        embedded = through(
            sampler.episodes(chunk, head),
            lambda x, n=count: network.embed(network.features(x, norm, n, gates=gates), head, norm, n),  # type: ignore[misc]
        )
        right += correct(learner.logits(embedded)).sum()
    if right.isnan():
        raise Diverged(f"predictions on {part} episodes were not finite")
    return 100 * right.item() / (config.eval_tasks * config.ways * config.queries)
