"""`protocol: domains`: train on one domain after another, and after each, score all domains so far."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor

from seqml.config import DomainsConfig
from seqml.data.dataset import SPLITS, Dataset
from seqml.data.episodes import Sampler
from seqml.fast.cuda_graph import GraphedStep
from seqml.learners.anil import Anil
from seqml.learners.base import Learner
from seqml.learners.protonet import Protonet
from seqml.methods.base import Context
from seqml.methods.memory import Memory
from seqml.methods.registry import BUILT_IN, method_class
from seqml.networks.trunk_heads import CHANNELS, TrunkHeads
from seqml.protocols.curves import reported
from seqml.protocols.run import TrainingLog
from seqml.protocols.scoring import accuracy
from seqml.rng import Streams

LEARNERS: dict[str, type[Learner]] = {"protonet": Protonet, "anil": Anil}
MATRICES = {"test": "matrix", "val": "val_matrix"}


class DomainsRun:
    def __init__(
        self,
        config: DomainsConfig,
        datasets: Mapping[str, Dataset],
        streams: Streams,
        alive: Callable[[], None],
    ) -> None:
        self.config, self.streams, self._alive = config, streams, alive

        def sampler(name: str, part: str) -> Sampler:
            shape = (config.ways, config.shots, config.queries, config.rotates(datasets[name]), CHANNELS)
            return Sampler(datasets[name].splits[part], *shape, streams.device, streams.dtype)

        self.samplers = {part: [sampler(name, part) for name in config.domains] for part in SPLITS}
        self.network = TrunkHeads(config, streams)
        self.learner = LEARNERS[config.learner](config, self.network)
        memory = Memory(self.samplers["train"], streams, getattr(config.options, "memory_tasks", 0))
        self.method = method_class(config.method, config.code)(
            Context(config, self.learner, self.samplers["train"], memory, streams, alive)
        )
        self.log = TrainingLog(self.network.trunk)
        self.matrices: dict[str, list[list[float]]] = {name: [] for name in MATRICES.values()}
        last = len(config.domains) - 1
        self.stages = range(0 if self.method.ordered else last, last + 1)
        self._begin_stage()

    @property
    def stages_done(self) -> int:
        return len(self.matrices["matrix"])

    @property
    def finished(self) -> bool:
        return self.stages_done == len(self.stages)

    @property
    def fraction(self) -> float:
        within = 0 if self.finished else self.method.steps_done / (self.method.steps() + 1)
        return (self.stages_done + within) / len(self.stages)

    def advance(self) -> None:
        method = self.method
        if method.steps_done < method.steps():
            # A user's step may depend on Python's state, which a replay would not see.
            loss = self._graphed(method.step) if self.config.method in BUILT_IN else method.step()
            method.steps_done += 1
            self.log.add(loss, method.steps_done, method.steps(), self.network.tensors(), self._log_point)
            return
        method.end_domain()
        for part, name in MATRICES.items():
            self.matrices[name].append([self.accuracy(part, seen) for seen in range(method.domain + 1)])
        if not self.finished:
            self._begin_stage()

    def accuracy(self, part: str, domain: int) -> float:
        head, gates = self.method.scoring(domain)
        return accuracy(self.learner, self.samplers[part][domain], part, head, gates, self._alive)

    def _begin_stage(self) -> None:
        method = self.method
        method.domain, method.steps_done, method.moments = self.stages[self.stages_done], 0, {}
        method.begin_domain()
        self._graphed = GraphedStep(self.streams)

    def _log_point(self) -> dict[str, Any]:
        return {"domain": self.method.domain, **reported(self.method.report())}

    def scores(self) -> dict[str, Any]:
        return dict(self.matrices)

    def weights(self) -> dict[str, Tensor]:
        gates = {f"gates{d}": self.method.scoring(d)[1] for d in range(len(self.config.domains))}
        return self.network.named_tensors() | {name: own for name, own in gates.items() if own is not None}

    def state(self) -> dict[str, Any]:
        return {
            "network": self.network.tensors(),
            "gradients": [(weights.requires_grad, weights.grad) for weights in self.network.trained()],
            "method": {name: value for name, value in vars(self.method).items() if name != "context"},
            "matrices": self.matrices,
            "log": vars(self.log),
            "streams": self.streams.state(),
        }

    def load(self, state: dict[str, Any]) -> None:
        for tensor, saved in zip(self.network.tensors(), state["network"], strict=True):
            tensor.copy_(saved)
        # Release 0.1.0 saved none.
        for weights, (trained, gradient) in zip(
            self.network.trained(), state.get("gradients", ()), strict=False
        ):
            weights.requires_grad_(trained).grad = gradient
        context = self.method.context
        vars(self.method).clear()
        vars(self.method).update({"context": context, **state["method"]})
        self.matrices = state["matrices"]
        vars(self.log).update(state["log"])
        self.streams.load(state["streams"])
        self._graphed = GraphedStep(self.streams)
