"""Calls a backbone's function."""

import inspect

from torch import nn

from seqml.config import Config
from seqml.errors import InputError


def build_module(config: Config) -> nn.Module:
    """Return the backbone as its function makes it, on the CPU. It draws from the global generators."""
    build = config.definition("backbone")
    given = dict(config.part_options["backbone"]) | {"image_size": config.image_size}
    module = build(**{name: given[name] for name in inspect.signature(build).parameters if name in given})
    if not isinstance(module, nn.Module):
        raise InputError(
            f"backbone: {config.backbone} should return an nn.Module; got a {type(module).__name__}"
        )
    return module
