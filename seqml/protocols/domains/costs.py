"""What a method has used, as counts that do not depend on the machine."""

from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqml.config.few_shot import NetworkConfig
from seqml.data.episodes import Episodes
from seqml.data.items import TEXT_BYTES
from seqml.methods.base import Method
from seqml.networks.contents import contents

UNKNOWN_PASSES = -(2**62)
"""The count of a trial that has gone on from a state without any. No training makes it positive."""


def costs(method: Method) -> dict[str, float]:
    if (passes := float(method.network.backbone.passes.total)) < 0:
        return {}
    return {
        "cost.compute": passes,
        "cost.parameters": float(parameters(method)),
        "cost.memory": float(remembered_images(method)),
    }


def parameters(method: Method) -> int:
    """The weights that score the domains, each counted once."""
    network, sizes = method.network, dict[tuple[Any, ...], int]()
    for domain in range(len(method.config.domains)):
        (head, gates), which = method.scoring(domain), id(method.scored_by(domain))
        sizes["trunk", which] = len(network.trunk)
        sizes["head", which, network.head_number(int(head))] = len(network.head(0))
        sizes["gates", domain] = 0 if gates is None else gates.numel()
    of_module = () if method.config.backbone == "conv" else network.module.named_parameters()
    frozen = sum(x.numel() for name, x in of_module if name not in network.trunk_layout.shapes)
    return frozen + sum(sizes.values())


def remembered_images(method: Method) -> int:
    """Those of the memory and the method's attributes, and all of a domain that it samples out of turn."""
    config, context = method.config, method.context
    whole = range(len(config.domains)) if not config.ordered else context.revisited
    return (
        method.memory.held * config.ways * (config.shots + config.queries)
        + sum(len(context.samplers[domain].split.images) for domain in whole)
        + sum(images_in(value, config) for _, value in contents(method))
    )


def images_in(value: Any, config: NetworkConfig) -> int:
    """Count the images or texts that a tensor, an array or a batch is. Vectors count only in a batch."""
    if isinstance(value, Episodes):
        if config.inputs != "images":
            return prod(value.support.shape[:2]) + prod(value.query.shape[:2])
        return images_in(value.support, config) + images_in(value.query, config)
    if config.inputs == "texts" and isinstance(value, Tensor) and value.dtype == torch.uint8:
        return prod(value.shape[:-1]) if value.shape[-1:] == (TEXT_BYTES,) else 0
    side = config.image_size
    if isinstance(value, Tensor | np.ndarray) and value.shape[-3:] in ((3, side, side), (side, side, 3)):
        return prod(value.shape[:-3])
    return 0
