"""Refuses a user's module that would run, but not train as its author means it to."""

from collections.abc import Iterator, Set
from contextlib import contextmanager

from torch import Tensor, nn

from seqml.errors import InputError
from seqml.networks.contents import unregistered


def check_trainable(module: nn.Module, held: Set[nn.Module]) -> None:
    registered = {id(parameter) for parameter in module.parameters()}
    for path, value in unregistered(module):
        if isinstance(value, nn.Parameter) and id(value) not in registered:
            raise InputError(
                f"backbone: {path} lies in a plain list or dict, where it would be neither trained nor "
                "stored. Use nn.ModuleList or nn.ModuleDict, and requires_grad_(False) to freeze it."
            )
    if module in held and any(map(_is_new_norm, module.modules())):
        raise InputError(
            "backbone: the whole module is in eval(), where its batch norm would keep a mean of 0 and a "
            "variance of 1 for good. Call train() on it before you return it."
        )


def _is_new_norm(layer: nn.Module) -> bool:
    variance = getattr(layer, "running_var", None)
    trained = any(parameter.requires_grad for parameter in layer.parameters())
    return trained and variance is not None and bool((variance == 1).all())


def constants(module: nn.Module) -> dict[str, Tensor]:
    """Return its frozen parameters, and the real tensors that are no buffers."""
    tensors = [*module.named_parameters(), *unregistered(module)]
    return {
        name: value
        for name, value in tensors
        if isinstance(value, Tensor) and value.is_floating_point() and not value.requires_grad
    }


@contextmanager
def staying(module: nn.Module, names: Set[str]) -> Iterator[None]:
    """Refuse a pass that moves these constants. They are then statistics, which no domain would keep."""
    before = {name: value.nansum() for name, value in constants(module).items() if name in names}
    yield
    for name, value in constants(module).items():
        if name in before and not value.nansum().equal(before[name]):
            raise InputError(
                f"backbone: a training pass changes {name}, which would then follow the last domain. "
                "Register it as a buffer, so that each domain keeps its own."
            )
