"""The network that scored one domain, with its learner."""

import copy
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from seqml.data.episodes import Episodes, Sampler
from seqml.errors import InputError
from seqml.learners.base import Learner
from seqml.networks.norm import Norm
from seqml.networks.trunk import Trunk
from seqml.protocols.domains.scoring import evaluation_episodes
from seqml.protocols.domains.settings import DomainsConfig
from seqml.protocols.model import Model, fill, position, under
from seqml.rng import Streams


class DomainsModel(Model):
    config: DomainsConfig
    head_statistics: Tensor
    gates: Tensor | None

    def __init__(
        self, config: DomainsConfig, saved: dict[str, Tensor], domain: int | str | None, device: str
    ) -> None:
        if "adapted" in saved:
            raise InputError(
                "This trial's method put parameters of its own into the backbone, and a model is loaded "
                "without its method. Add them in a backbone function of your own."
            )
        number = position(config.domains, domain)
        super().__init__(config, saved | under(f"domain{_as_told(config, number)}.", saved), number, device)

    def _load(self, saved: dict[str, Tensor], streams: Streams) -> Trunk:
        self._learner: Learner = self.config.definition("learner")(self.config, streams).scorer()
        self._fixed_ways = self._learner.fixed_ways
        self._any_shots = "learner" not in self.config.plugins.sources
        network, domain = self._learner.network, _as_told(self.config, self.domain)
        number = network.head_number(int(saved["heads"][domain]) if "heads" in saved else domain)
        self.head = nn.Parameter(network.head(number).detach())
        fill(network.named_tensors(), saved)
        self.register_buffer("head_statistics", network.head_stats[number].clone())
        self.register_buffer("gates", saved.get(f"gates{domain}"))
        return network.backbone

    def _scorer(self) -> Learner:
        """Return the learner on the weights and statistics as they stand, as those of its domain 0."""
        scorer = copy.copy(self._learner)
        network = scorer.network = copy.copy(scorer.network)
        network.backbone = network.backbone.of_module()
        network.heads, network.head_stats = {0: self.head}, self.head_statistics[None]
        return scorer

    def _embed(self, images: Tensor) -> Tensor:
        network = self._scorer().network
        norm = Norm.RUNNING if self.config.bn_eval == "running" else Norm.TRANSDUCTIVE
        return network.embed(network.backbone.features(images, norm, gates=self.gates), 0, norm)

    def _logits(self, episode: Episodes) -> Tensor:
        ways = len(episode.shots)
        scorer = self._scorer().shaped(
            ways=ways, shots=episode.shots[0], queries=episode.query.shape[1] // ways
        )
        return scorer.head_logits(scorer.features(episode, gates=self.gates))[0]

    def _evaluation_episodes(self, sampler: Sampler, split: str) -> Iterable[NDArray[np.int64]]:
        return evaluation_episodes(sampler, split, self.config.eval_tasks)

    @property
    def _transductive(self) -> bool:
        network = self._learner.network
        return self.config.bn_eval != "running" and (
            network.head_kind == "conv" or network.backbone.normalised
        )


def _as_told(config: DomainsConfig, domain: int) -> int:
    """Return the position under which the method knew a domain, and stored what scores it."""
    return 0 if config.boundaries == "hidden" else domain
