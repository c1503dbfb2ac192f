"""What each trial gets of a cluster, and how many trials fit at once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from seqml.errors import InputError
from tune.records.jobs import UNITS, Resources

Node = Mapping[str, float]


@dataclass(frozen=True)
class Allocation:
    """One trial's CPUs and GPUs."""

    cpus: float
    gpus: float

    def __str__(self) -> str:
        return _describe(self.cpus, self.gpus)

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus))

    @property
    def device(self) -> str:
        return "cuda" if self.gpus else "cpu"

    def places(self, node: Node) -> int:
        """How many trials fit on the node at once. A fraction of a GPU never spans two cards."""
        limits = []
        if self.cpus:
            limits.append(_parts(node.get("CPU", 0)) // _parts(self.cpus))
        if self.gpus:
            limits.append(int(node.get("GPU", 0)) * (UNITS // _parts(self.gpus)))
        return min(limits)


def allot(resources: Resources, nodes: Sequence[Node], *, wait: bool = False) -> Allocation:
    """The allocation that `resources` means on these nodes. One must have it, unless we `wait`."""
    gpus = resources.gpus
    if gpus is None:
        gpus = 1 if any(node.get("GPU", 0) for node in nodes) else 0
    allocation = Allocation(resources.cpus, gpus)
    if not (allocation.cpus or allocation.gpus):
        raise InputError("resources.cpus is 0 and trials get no GPU: a trial needs a share of one of them.")
    if not wait and not any(allocation.places(node) for node in nodes):
        sizes = sorted({_describe(node.get("CPU", 0), node.get("GPU", 0)) for node in nodes})
        cluster = "its one node has" if len(nodes) == 1 else f"its {len(nodes)} nodes have"
        raise InputError(
            f"resources: each trial asks for {allocation}, more than any node of "
            f"the cluster can give: {cluster} {', or '.join(sizes)}."
        )
    return allocation


def _parts(amount: float) -> int:
    return round(amount * UNITS)


def _describe(cpus: float, gpus: float) -> str:
    amounts = (("CPU", cpus), ("GPU", gpus))
    return " and ".join(f"{amount:g} {kind}{'' if amount == 1 else 's'}" for kind, amount in amounts)
