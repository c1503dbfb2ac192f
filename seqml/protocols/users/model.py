"""The model of a user's protocol is the protocol itself."""

import warnings

import torch
from torch import Tensor

from seqml import global_rng
from seqml.devices import choose_device
from seqml.networks.contents import dense_tensors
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
    made, left = dense_tensors(staged.own), set()
    for path, trained in weights.items():
        if path in made and made[path].shape == trained.shape:
            made[path].detach().copy_(trained)
        elif path.isidentifier():
            setattr(staged.own, path, trained.to(place))
        else:
            left.add(path.partition(".")[0])
    if left:
        warnings.warn(
            f"setup() does not make all the tensors that {', '.join(sorted(left))} held after training, so "
            "the model lacks those. They are in the trial's weights.safetensors.",
            stacklevel=5,
        )
    return staged.own
