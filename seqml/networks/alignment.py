"""Aligned copies for a module that is called directly, whose parameters have to remain views."""

from typing import Any

from torch import Tensor, nn

from seqml.networks.layout import misaligned


def align_layers(module: nn.Module) -> None:
    for layer in module.modules():
        if any(map(misaligned, [*layer.parameters(recurse=False), *layer.buffers(recurse=False)])):
            hook = StandIns()
            layer.register_forward_pre_hook(hook, prepend=True)
            layer.register_forward_hook(hook, always_call=True)


class StandIns(nn.Module):
    """The hook before a layer's pass, and after it. It is a module so that a checkpoint can hold it."""

    def __init__(self) -> None:
        super().__init__()
        self.replaced: list[tuple[dict[str, Any], str, Tensor]] = []

    def forward(self, layer: nn.Module, inputs: Any, *output: Any) -> None:
        while self.replaced:
            holder, name, view = self.replaced.pop()
            if holder is layer._buffers:
                view.data.copy_(holder[name])
            holder[name] = view
        holders: tuple[dict[str, Any], ...] = () if output else (layer._parameters, layer._buffers)
        for holder in holders:
            for name, view in holder.items():
                if view is not None and misaligned(view):
                    self.replaced.append((holder, name, view))
                    holder[name] = view.clone()
