"""What a method has used, as counts that do not depend on the machine."""

from collections.abc import Collection, Mapping
from math import prod
from typing import Any

import numpy as np
from torch import Tensor, nn

from seqml.data.episodes import Episodes
from seqml.methods.base import Method


class Costs:
    """Made once the method is set up. All are unknown after a state that an earlier release has saved."""

    def __init__(self, method: Method) -> None:
        self._method, self._known = method, True
        self._total = method.network.backbone.passes.total
        self._of_setup = self._total.clone()

    def figures(self) -> dict[str, float | None]:
        counts = {
            "cost.compute": int(self._total),
            "cost.parameters": parameters(self._method),
            "cost.memory": remembered_images(self._method),
        }
        return {name: float(count) if self._known else None for name, count in counts.items()}

    def state(self, *, plain: bool = False) -> dict[str, Any] | None:
        """It leaves out the setup, which is each trial's own, so a `plain` first domain suits any method."""
        revisited = [] if plain else sorted(self._method.context.revisited)
        return {"passes": self._total - self._of_setup, "revisited": revisited} if self._known else None

    def load(self, state: dict[str, Any] | None) -> None:
        self._known = state is not None
        if state:
            self._total.copy_(self._of_setup + state["passes"])
            self._method.context.revisited.update(state["revisited"])


def parameters(method: Method) -> int:
    """The weights that score the domains, each counted once."""
    network, sizes = method.network, dict[tuple[Any, ...], int]()
    for domain in range(len(method.config.domains)):
        (head, gates), which = method.scoring(domain), id(method.scored_by(domain))
        sizes["trunk", which] = len(network.trunk)
        sizes["head", which, 0 if network.shared_head else int(head)] = len(network.heads[0])
        sizes["gates", domain] = 0 if gates is None else gates.numel()
    own = () if method.config.backbone == "conv" else network.module.named_parameters()
    frozen = sum(each.numel() for name, each in own if name not in network.trunk_layout.shapes)
    return frozen + sum(sizes.values())


def remembered_images(method: Method) -> int:
    """Those of the memory and the method's attributes, and all of a domain that it samples out of turn."""
    config, context = method.config, method.context
    episodes = method.memory.size * (len(config.domains) - 1)
    whole = range(len(config.domains)) if not config.ordered else context.revisited
    return (
        episodes * config.ways * (config.shots + config.queries)
        + sum(len(context.samplers[domain].split.images) for domain in whole)
        + _images_in(vars(method), config.image_size)
    )


def _images_in(value: Any, side: int, depth: int = 8) -> int:
    if isinstance(value, Tensor | np.ndarray):
        return prod(value.shape[:-3]) * (value.shape[-3:] in ((3, side, side), (side, side, 3)))
    if isinstance(value, Episodes):
        value = value.support, value.query
    value = value.state_dict() if isinstance(value, nn.Module) else value
    if not depth or isinstance(value, str) or not isinstance(value, Collection):
        return 0
    items = value.values() if isinstance(value, Mapping) else value
    return sum(_images_in(item, side, depth - 1) for item in items)
