"""The model of a user's protocol is the protocol itself."""

import torch
from torch import Tensor

from seqml import global_rng
from seqml.devices import choose_device
from seqml.errors import InputError
from seqml.protocols.base import Protocol
from seqml.protocols.staged import ProtocolConfig, Trial
from seqml.protocols.users.loop import UsersProtocol


def load_model(config: ProtocolConfig, weights: dict[str, Tensor], seed: int, device: str) -> Protocol:
    """Set it up as its trial did, and give its tensors their trained values."""
    place = choose_device(device)
    staged = UsersProtocol(Trial(config, seed, {}, place, torch.float32))
    with config.code.importable(), global_rng.kept(place):
        global_rng.seed_all(seed, place)
        staged.setup()
    own = staged.weights()
    for name, trained in weights.items():
        if name in own and own[name].shape == trained.shape:
            own[name].detach().copy_(trained)
        elif name.isidentifier():
            setattr(staged.own, name, trained.to(place))
        else:
            raise InputError(
                f"protocol: setup() does not make {name} with the shape {tuple(trained.shape)} that it has "
                "after training. Read it from the trial's weights.safetensors."
            )
    return staged.own
