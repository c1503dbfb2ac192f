"""The parameters that a user's method has beside the network's: each is trained, or the trial is refused."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from seqml import global_rng
from seqml.errors import InputError
from seqml.methods.base import Method
from seqml.networks.contents import contents
from seqml.networks.module import as_argument, modes_kept, two_inputs


@dataclass
class Watched:
    parameter: Tensor
    start: Tensor
    passed_over: bool = False
    """Whether `gradients` has left it out."""

    @property
    def changed(self) -> bool:
        return not self.parameter.equal(self.start)


class OwnParameters:
    def __init__(self, method: Method) -> None:
        self._method, self._network = method, method.network
        self._watched: dict[int, Watched] = {}
        self._trained: dict[int, Tensor] = {}

    def values(self) -> dict[int, Tensor]:
        """Copy those that the default step may train, by id, to tell which a method moves itself."""
        return {id(parameter): parameter.detach().clone() for parameter in self._trainable().values()}

    def to_train(self, loss: Tensor) -> dict[str, Tensor]:
        """Return by name those that the default step may train, and that the loss depends on."""
        reached = {id(leaf) for leaf in self._reached(loss)}
        return {name: parameter for name, parameter in self._trainable().items() if id(parameter) in reached}

    def watch(self, loss: Tensor, asked: Iterable[Tensor] | None = None) -> None:
        """Note what a loss depends on. `asked` are the weights whose gradients the method takes of it."""
        wanted = {id(weights) for weights in asked or ()}
        for leaf in self._reached(loss):
            if id(leaf) in wanted:
                self._trained[id(leaf)] = leaf
            elif id(leaf) not in self._trained and (isinstance(leaf, nn.Parameter) or self._name(leaf)):
                if id(leaf) not in self._watched:
                    self._watched[id(leaf)] = Watched(leaf, leaf.detach().clone())
                self._watched[id(leaf)].passed_over |= asked is not None

    def check(self, loss: Tensor) -> None:
        """After a step, refuse any that cannot be trained, or that a loss depends on and nothing trains."""
        method, config = self._method, self._method.config
        bypassed = self._network.backbone.frozen or config.backbone == "conv"
        if method.steps_done == 1 and bypassed and self.within_backbone():
            raise InputError(
                f"method: {config.method} has put parameters into the backbone, where they cannot train: a "
                "step does not call the module of a frozen or conv backbone. Add them in a backbone function "
                "of your own, and freeze only the rest."
            )
        self.watch(loss)
        # A step of the user's own may train one only now and then, so it has until the domain's end.
        if type(method).step.__module__.startswith("seqml.") or method.steps_done >= method.steps():
            self._refuse_untrained()

    def within_backbone(self) -> bool:
        """Whether the backbone's output depends on any, as through a hook or an added layer."""
        module, like = self._network.module, self._network.trunk
        with modes_kept(module), global_rng.kept(like.device), self._network.backbone.passes.unwatched():
            module.eval()
            return bool(self._reached(module(as_argument(two_inputs(self._method.config, like)))))

    def state(self) -> list[str]:
        """The names of those that have been trained, which a method may then leave as they are."""
        changed = {key for key, watched in self._watched.items() if watched.changed}
        trained = changed | self._trained.keys()
        return [path for path, value in self._held() if id(value) in trained]

    def load(self, names: list[str]) -> None:
        self._watched = {}
        self._trained = {id(value): value for path, value in self._held() if path in names}

    def _held(self) -> Iterator[tuple[str, Any]]:
        return ((f"self.{path}", value) for path, value in contents(self._method))

    def _trainable(self) -> dict[str, Tensor]:
        """The parameters among the attributes, but for the backbone's, their copies and an optimiser's."""
        named: dict[int, tuple[str, Tensor]] = {}
        optimised = set()
        for path, value in self._held():
            if isinstance(value, torch.optim.Optimizer):
                optimised |= {id(parameter) for group in value.param_groups for parameter in group["params"]}
            elif type(value) is nn.Parameter and value.requires_grad:
                named.setdefault(id(value), (path, value))
        return dict(pair for key, pair in named.items() if key not in optimised)

    def _refuse_untrained(self) -> None:
        for key, watched in self._watched.items():
            parameter = watched.parameter
            if key in self._trained or watched.changed:
                self._trained[key] = parameter
            elif watched.passed_over or (parameter.grad is not None and parameter.grad.any()):
                name = self._name(parameter) or f"a parameter of shape {tuple(parameter.shape)}"
                raise InputError(
                    f"method: its loss depends on {name}, which nothing trains. The default step() trains "
                    "each nn.Parameter in a method's attributes, unless it is an optimiser's or a copy of "
                    "the backbone's. Train it in your own step(), or fix it by requires_grad_(False)."
                )
        self._watched = {}

    def _name(self, parameter: Tensor) -> str | None:
        return next((path for path, value in self._held() if value is parameter), None)

    def _reached(self, output: Tensor) -> list[Tensor]:
        network = self._network
        known = {id(weights) for weights in (*network.trained(), *network.backbone.parameters)}
        return [leaf for leaf in _leaves(output) if id(leaf) not in known]


def _leaves(output: Tensor) -> Iterator[Tensor]:
    """Yield the tensors in which a backward pass from this output would end."""
    waiting, seen = [output.grad_fn], set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [following for following, _ in node.next_functions]
            if hasattr(node, "variable"):
                yield node.variable
