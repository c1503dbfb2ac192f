"""Calls a user's protocol, and checks what it returns."""

import math
import re
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from seqml.errors import Diverged, InputError
from seqml.networks.contents import attributes_of, dense_tensors, set_attributes
from seqml.protocols.base import Protocol
from seqml.protocols.staged import StagedProtocol
from seqml.protocols.users.settings import TABLE_COLUMNS


class UsersProtocol(StagedProtocol):
    """Holds the user's object apart, and calls it by its class, so that its attributes may have any names."""

    def setup(self) -> None:
        self._kind: type[Protocol] = self.config.definition("protocol")
        self.own = self._kind(self.config.part_options["protocol"], self.seed, self.device)
        self.own.setup()

    def steps(self) -> int:
        steps = self._kind.steps(self.own)
        if not hasattr(steps, "__index__") or steps < 0:
            raise InputError(
                f"protocol: steps() should return a whole number of 0 or more; got {steps!r:.60}"
            )
        return int(steps)

    def step(self) -> Tensor:
        loss = self._kind.step(self.own)
        self.steps_done = self.own.steps_done = self.steps_done + 1
        return _number(loss, "step() should return the loss, as one number")

    def skip_steps(self) -> None:
        self.steps_done = self.own.steps_done = self.steps()

    def score(self, split: str) -> dict[str, float | None]:
        given = self._kind.score(self.own, split)
        if not isinstance(given, Mapping) or not given:
            raise InputError(f"protocol: score() should return a dict of metrics; got {given!r:.60}")
        metrics = {}
        for name, value in given.items():
            self._check_name(name)
            wanted = f"score()[{name!r}] should be one number"
            number = math.nan if value is None else _number(value, wanted).item()
            metrics[name] = number if math.isfinite(number) else None
        if "lower_is_better" in vars(self.own):
            raise InputError("protocol: set lower_is_better on the class, since the plan reads it there")
        if not set(lower := self._kind.lower_is_better) <= metrics.keys():
            raise InputError(
                f"protocol: lower_is_better should be a list of score()'s metrics, {list(metrics)}; "
                f"got {lower!r:.80}"
            )
        return metrics

    def _check_name(self, name: Any) -> None:
        if not (isinstance(name, str) and name.isidentifier()):
            raise InputError(f"protocol: a metric's name has letters, digits and _ only; got {name!r:.60}")
        if name in TABLE_COLUMNS or name in self.config.flat() or re.match(r"val_|tau(_|$)|published_", name):
            raise InputError(
                f"protocol: the tables have their own use for the name {name}. Rename that metric."
            )

    def metrics(self) -> dict[str, float | None]:
        metrics = super().metrics()
        if metrics[leading := next(iter(metrics))] is None:
            raise Diverged(f"{leading} was not finite")
        return metrics

    def weights(self) -> dict[str, Tensor]:
        frozen = self.frozen_weights()
        return {path: tensor for path, tensor in dense_tensors(self.own).items() if path not in frozen}

    def frozen_weights(self) -> dict[str, Tensor]:
        tensors = dense_tensors(self.own).items()
        return {path: x for path, x in tensors if isinstance(x, nn.Parameter) and not x.requires_grad}

    def state(self) -> dict[str, Any]:
        return {"attributes": attributes_of(self.own), "steps_done": self.steps_done}

    def load(self, state: dict[str, Any]) -> None:
        set_attributes(self.own, state["attributes"])
        self.steps_done = state["steps_done"]

    def fixtures(self) -> dict[str, Any]:
        return {"protocol": self.own}

    def shared_with_user(self) -> dict[str, Any]:
        """As variables, frozen weights are saved only if they change."""
        return {"frozen weights": SimpleNamespace(**self.frozen_weights())}


def _number(value: Any, wanted: str) -> Tensor:
    try:
        return torch.as_tensor(value, dtype=torch.float64).detach().reshape(())
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"protocol: {wanted}; got {value!r:.60}") from None
