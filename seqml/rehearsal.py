"""Passes a few blank images through a trial's parts, so that a misfit is refused before anything trains."""

from functools import partial

import torch

from seqml.augment import augmented
from seqml.config import Config, DomainsConfig, MetaConfig
from seqml.data.episodes import Episodes
from seqml.errors import InputError
from seqml.networks.module import ModuleTrunk
from seqml.registry import blamed
from seqml.rng import Streams
from seqml.trial import apart

EPISODES = 2


def probe(config: Config) -> None:
    streams = Streams(0, torch.device("cpu"), torch.float32)
    with apart(config, 0, streams.device) as config:
        failing = partial(blamed, code=config.code)
        if isinstance(config, DomainsConfig):
            with failing(
                f"{'learner' if config.backbone == 'conv' else 'backbone'}: building the network failed"
            ):
                learner = config.definition("learner")(config, streams)
            kept = {**vars(type(learner)), **vars(learner)}
            if names := [
                name for name, each in kept.items() if isinstance(each, torch.Tensor | torch.nn.Module)
            ]:
                raise InputError(
                    f"learner: its attribute {names[0]} would be neither trained nor saved. "
                    "Return such weights from initial_weights(), and read them with weights()."
                )
            sizes = config.ways * config.shots, config.ways * config.queries
            support, query = (torch.rand(EPISODES, count, learner.network.size) for count in sizes)
            with failing("learner: logits() failed"):
                logits = learner.logits(Episodes(support, query))
            if (got := getattr(logits, "shape", None)) != (wanted := (EPISODES, sizes[1], config.ways)):
                raise InputError(
                    f"learner: logits() should give (episodes, ways * queries, ways), here {wanted}, "
                    f"and gives {type(logits).__name__ if got is None else tuple(got)}"
                )
        elif config.backbone != "conv":
            with failing("backbone: building the network failed"):
                ModuleTrunk(config, streams)
        if isinstance(config, DomainsConfig | MetaConfig):
            images = torch.rand(1, 2, 3, config.image_size, config.image_size)
            with failing("augment: it failed"):
                augmented(config, streams, Episodes(images, images), "episodes")
