"""Chooses what a backbone trains: low-rank adapters, parameters by their names, or nothing."""

import inspect
from fnmatch import fnmatchcase

from torch import nn

from seqml.config.few_shot import NetworkConfig
from seqml.errors import InputError
from seqml.extras import require


def choose_trainable(module: nn.Module, config: NetworkConfig) -> None:
    # A function's own argument of one of these names means what that function makes of it.
    taken = inspect.signature(config.definition("backbone")).parameters
    options = {name: value for name, value in config.part_options["backbone"] if name not in taken}
    rank, patterns = options.get("lora"), options.get("train", ())
    if options.get("frozen") and (rank or patterns):
        raise InputError("backbone.frozen: leaves nothing to train. Leave it out beside `lora` or `train`")
    if config.freezes:
        module.eval()
        module.requires_grad_(False)
    elif rank or patterns:
        chosen = [parameter for pattern in patterns for parameter in _matching(module, pattern)]
        module.requires_grad_(False)
        if rank:
            _add_adapters(module, rank)
        for parameter in chosen:
            parameter.requires_grad = True


def _matching(module: nn.Module, pattern: str) -> list[nn.Parameter]:
    named = dict(module.named_parameters())
    if matching := [parameter for name, parameter in named.items() if fnmatchcase(name, pattern)]:
        return matching
    examples = ", ".join(list(named)[:: max(1, len(named) // 4)]) or "none"
    raise InputError(
        f"backbone.train: {pattern!r:.80} matches no whole name of a parameter. It has {examples}."
    )


def _add_adapters(module: nn.Module, rank: int) -> None:
    """Add B A to the weights of each linear layer and each ungrouped convolution. B starts at zero."""
    require("pretrained", "backbone.lora", "peft")
    from peft import LoraConfig, inject_adapter_in_model

    layers = dict(module.named_modules())
    targets = [
        name
        for name, layer in layers.items()
        if name and (type(layer) is nn.Linear or (type(layer) is nn.Conv2d and layer.groups == 1))
    ]
    if not targets:
        raise InputError("backbone.lora: the backbone holds no nn.Linear or nn.Conv2d to adapt")
    pattern = "|".join(name.replace(".", r"\.") for name in targets)
    inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=rank, target_modules=pattern), module)
    for layer in layers.values():
        if isinstance(layer, nn.TransformerEncoderLayer):
            layer.activation_relu_or_gelu = 0  # Its fused path for scoring would pass the adapters by.
