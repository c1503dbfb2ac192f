"""Calls a backbone's function, and says which of its layers stay in evaluation mode."""

import inspect
import json

import torch
from torch import nn

from seqml.config.few_shot import NetworkConfig
from seqml.corrections import revision
from seqml.errors import InputError


def build_module(config: NetworkConfig) -> nn.Module:
    """Return the backbone as its function makes it, on the CPU. It draws from the global generators."""
    build = config.definition("backbone")
    given = dict(config.part_options["backbone"]) | {"image_size": config.image_size}
    module = build(**{name: given[name] for name in inspect.signature(build).parameters if name in given})
    if not isinstance(module, nn.Module):
        raise InputError(
            f"backbone: {config.backbone} should return an nn.Module; got a {type(module).__name__}"
        )
    if isinstance(module, torch.jit.ScriptModule | nn.DataParallel):
        kind = "in DataParallel" if isinstance(module, nn.DataParallel) else "TorchScript"
        raise InputError(
            f"backbone: {config.backbone} is {kind}, which torch cannot run with other weights than its own, "
            "as methods need. Return the plain module."
        )
    return module


def describe_function(config: NetworkConfig) -> str:
    """Describe what the backbone computes from its tensors: its code, arguments, files and precision."""
    settings = config.flat() | config.plugins.files("digest")
    taken = inspect.signature(config.definition("backbone")).parameters
    arguments = {name: settings.get(f"backbone.{name}") for name in taken}
    program = config.plugins.programs.get("backbone")
    code = program.text if program else revision(f"backbone {config.backbone}")
    return json.dumps([config.backbone, code, arguments, config.precision], sort_keys=True)


def held_layers(module: nn.Module) -> set[nn.Module]:
    """Return the layers that are in evaluation mode, that `train()` leaves in it, or that are frozen."""
    held = {layer for layer in module.modules() if not layer.training}
    module.train()
    for layer in module.modules():
        trained = [parameter.requires_grad for parameter in layer.parameters()]
        if trained and not any(trained):
            held.update(layer.modules())
    return held | {layer for layer in module.modules() if not layer.training}
