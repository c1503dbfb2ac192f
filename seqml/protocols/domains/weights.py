"""What a trial stores of its network and its method, so that each domain's model can be loaded."""

import torch
from torch import Tensor

from seqml.methods.base import Method
from seqml.networks.contents import dense_tensors
from seqml.protocols.domains.costs import images_in


def trained_weights(method: Method) -> dict[str, Tensor]:
    """With `heads`, the head that scores each domain, if for some domain that is not its own."""
    network = method.network
    heads, gates = zip(*map(method.scoring, range(len(method.config.domains))), strict=True)
    for head in heads:
        network.head(int(head))
    final = network.named_tensors()
    named = network.backbone.without_frozen(final)
    if list(heads) != list(range(len(heads))):
        named["heads"] = torch.tensor([int(head) for head in heads])
    if method.context.own_parameters and method.context.own_parameters.within_backbone():
        named["adapted"] = torch.tensor(True)
    named |= {f"gates{domain}": x for domain, x in enumerate(gates) if x is not None}
    for domain, head in enumerate(heads):
        differing = _in_place_of(final, method, domain, int(head))
        named |= {f"domain{domain}.{name}": tensor for name, tensor in differing.items()}
    return named | _of_method(method)


def _in_place_of(final: dict[str, Tensor], method: Method, domain: int, head: int) -> dict[str, Tensor]:
    """Return what differs from the final network in the trunk and the head that score the domain."""
    snapshot, network = method.scored_by(domain), method.network
    if snapshot is None and network.backbone.past is None:
        return {}
    named = (network if snapshot is None else snapshot.scorer().network).named_tensors(head)
    used = "trunk.", f"head{network.head_number(head)}."
    return {name: x for name, x in named.items() if name.startswith(used) and not x.equal(final[name])}


def _of_method(method: Method) -> dict[str, Tensor]:
    """Return its own tensors, without the images that it remembers and without frozen weights."""
    frozen = {tensor.data_ptr() for tensor in method.network.backbone.constants().values()}
    return {
        f"method.{path}": tensor
        for path, tensor in dense_tensors(method).items()
        if not path.startswith("moments.")
        and not images_in(tensor, method.config)
        and tensor.data_ptr() not in frozen
    }
