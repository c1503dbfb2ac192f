"""`protocol: domains`: train on one domain after another, and after each, score all domains so far."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from seqml import global_rng
from seqml.checkpoints.state import dumps
from seqml.data.augment import augmented
from seqml.data.dataset import SPLITS, Dataset
from seqml.data.episodes import Sampler
from seqml.data.resident import Resident
from seqml.errors import InputError
from seqml.learners.base import Learner
from seqml.methods.base import Context, Method
from seqml.methods.memory import Memory
from seqml.methods.own_parameters import OwnParameters
from seqml.methods.sequential import Sequential
from seqml.networks.conv import CHANNELS
from seqml.networks.fast.cuda_graph import GraphedStep, can_replay
from seqml.networks.fast.lookup import make_sampler
from seqml.networks.parameter import BackboneParameter
from seqml.oldconfig import DomainsConfig
from seqml.protocols.costs import Costs
from seqml.protocols.curves import final_figures, reported
from seqml.protocols.run import Position, TrainingLog
from seqml.protocols.scoring import accuracy
from seqml.rng import Streams
from seqml.runtime.stages import Row, Score, rows, scored_splits, starts_plainly

PLAIN_STREAMS = ("episodes", "augment episodes")
"""All that plain training draws from."""


class DomainsRun:
    def __init__(
        self,
        config: DomainsConfig,
        datasets: Mapping[str, Dataset],
        streams: Streams,
        alive: Callable[[], None],
    ) -> None:
        self.config, self.streams, self._alive = config, streams, alive
        self._scored = {
            row: scored_splits(config, datasets, row) for row in ("matrix", "forward_matrix", "unseen")
        }
        self.learner: Learner = config.definition("learner")(config, streams)
        self.network = self.learner.network
        self.network.backbone.check_trainable()
        _refuse_weights(self.learner)
        if config.code:
            for parameter in self.network.module.parameters():
                parameter.__class__ = BackboneParameter
        self._resident, backbone = Resident(streams.device), self.network.backbone

        def sampler(name: str, part: str) -> Sampler:
            return make_sampler(
                config, datasets[name], part, CHANNELS, streams, backbone, alive, self._resident
            )

        self.samplers = {part: [sampler(name, part) for name in config.datasets] for part in SPLITS}
        training, augment = self.samplers["train"][: len(config.domains)], partial(augmented, config, streams)
        alone = [[each] for part in self._scored["matrix"] for each in self.samplers[part]] + [
            [one] for one in training
        ]
        self._resident.reserve(alone if config.ordered else [*alone, training])
        memory = Memory(training, streams, getattr(config.options, "memory_tasks", 0), augment)
        context = Context(config, self.learner, training, memory, streams, alive, augment)
        self._sequential = Sequential(context) if starts_plainly(config) else None
        self._users = "method" in config.supplied.sources
        self._own: OwnParameters | None = None
        self.log = TrainingLog(self.network.trunk)
        self.log.losses = [] if self._sequential else None
        self.known: dict[int, dict[Score, float]] = defaultdict(dict)
        """For each stage, the accuracies that have been taken at its end, by this trial or another."""
        self.around_scoring: Callable[[], AbstractContextManager[None]] = nullcontext
        self._forward = config.forward and config.ordered
        names = ["matrix", *["forward_matrix"] * self._forward, *["unseen"] * bool(config.unseen)]
        self.matrices: dict[str, list[Any]] = {
            p + name: [] for name in names for p in self._scored[name].values()
        }
        last = len(config.domains) - 1
        self.stages = range(0 if config.ordered else last, last + 1)
        self._passes = backbone.passes
        self._watching = self._passes.watching if self._users else nullcontext
        with (
            self._network_left_alone() if self._sequential and self._users else nullcontext(),
            self._watching(),
        ):
            self.method: Method = config.definition("method")(context)
            if self._users:
                self._own = context.own = OwnParameters(self.method)
            self._replayed, self._first_sum = can_replay(config), self.network.trunk.detach().sum()
            self._begin_stage()
        self._costs = Costs(self.method)
        self._initialised = streams.state()["init"]

    @property
    def stages_done(self) -> int:
        return len(self.matrices["matrix"])

    @property
    def finished(self) -> bool:
        return self.stages_done == len(self.stages)

    @property
    def fraction(self) -> float:
        within = 0 if self.finished else self.method.steps_done / (self._trainer().steps() + 1)
        return (self.stages_done + within) / len(self.stages)

    @property
    def position(self) -> Position | None:
        if self.finished or (self._forward and not self.matrices["forward_matrix"]):
            return None
        steps = self.method.steps_done
        return Position(self.stages_done, steps, steps >= self._trainer().steps())

    @property
    def plain(self) -> bool:
        """Whether it is in a first domain that is trained as by `sequential`."""
        return bool(self._sequential) and not self.stages_done

    def advance(self) -> None:
        method, trainer = self.method, self._trainer()
        self._resident.turn_to(("train", method.domain))
        if self._forward and not self.matrices["forward_matrix"]:
            with self.around_scoring():
                self._score({"forward_matrix": range(len(self.config.domains))}, {}, lambda _: (0, None))
        elif method.steps_done < trainer.steps():
            with self._watching():
                loss = self._graphed(trainer.step) if self._replayed else trainer.step()
            method.steps_done += 1
            if self._own:
                self._own.check(loss)
            self.log.add(loss, method.steps_done, self._trainer().steps(), self.watched(), self._log_point)
        else:
            with self._watching():
                self._end_stage()

    def accuracy(self, part: str, domain: int, scoring: tuple[int, Tensor | None] | None = None) -> float:
        head, gates = scoring or self.method.scoring(domain)
        self._graphed = GraphedStep(self.streams)
        self._resident.turn_to((part, domain))
        # Before any training, and for a domain that was not trained on, the latest domain stands in.
        snapshot = self.method.scored_by(min(domain, self.method.domain))
        learner = self.learner if snapshot is None else snapshot.scorer()
        with self._passes.uncounted():
            return accuracy(learner, self.samplers[part][domain], part, head, gates, self._alive)

    def rehearse(self) -> None:
        """Take the first step, and score without the method, which may not be ready before a domain ends."""
        self._forward = False
        if self._trainer().steps():
            self.advance()
        accuracy(self.learner, self.samplers["test"][0], "test", 0, None, self._alive)
        # Our methods make other passes through a user's backbone later, and need no whole domain before.
        if "backbone" in self.config.supplied.sources and not self._users and len(self.stages) > 1:
            self.matrices["matrix"].append([])
            self._begin_stage()
            if self.method.steps():
                self.advance()

    def _trainer(self) -> Method:
        if not (self._sequential and self.plain):
            return self.method
        self._sequential.steps_done, self._sequential.moments = self.method.steps_done, self.method.moments
        return self._sequential

    @contextmanager
    def _network_left_alone(self) -> Iterator[None]:
        """A plain first domain is the same for every method, whatever that has done to set itself up."""

        def described() -> bytes:
            return dumps([self._plain_state(), [each.requires_grad for each in self._leaves()]])

        before = described()
        with global_rng.kept(self.streams.device) if self.config.steps_draw_globally else nullcontext():
            yield
        if described() != before:
            raise InputError(
                f"method: {self.config.method} declares plain_first_domain, but its setup() or "
                "begin_domain() changes the network, or takes shared episodes. Remove the declaration."
            )

    def _score(
        self,
        positions: Mapping[str, Row],
        known: dict[Score, float],
        scoring: Callable[[int], tuple[int, Tensor | None]],
    ) -> None:
        for name, domains in positions.items():
            for part, prefix in self._scored[name].items():
                for domain in domains:
                    if domain is not None and (part, domain) not in known:
                        with self._passes.uncounted():  # A user's `scoring` may make passes too.
                            known[part, domain] = self.accuracy(part, domain, scoring(domain))
                row = [None if domain is None else known[part, domain] for domain in domains]
                self.matrices[prefix + name] += row if name == "unseen" else [row]

    def _score_stage(self) -> None:
        """A domain that was not trained on has no head of its own, and takes the latest."""
        latest, known = self.stages[self.stages_done], self.known[self.stages_done]
        self._score(rows(self.config, latest), known, lambda domain: self.method.scoring(min(domain, latest)))

    def _begin_stage(self) -> None:
        method = self.method
        method.domain, method.steps_done, method.moments = self.stages[self.stages_done], 0, {}
        self._resident.turn_to(("train", method.domain))
        self.network.backbone.turn_to(method.domain)
        method.begin_domain()
        self._graphed = GraphedStep(self.streams)

    def _end_stage(self) -> None:
        method, config = self.method, self.config
        wanted = config.schedule != "constant" or config.weight_decay
        if wanted and not method.context.scheduled and not self.network.trunk.sum().equal(self._first_sum):
            raise InputError(
                f"method: {config.method} changes the trunk by itself, so `schedule` and `weight_decay` "
                "have not applied. Use descend(), or apply schedule() and config.weight_decay yourself."
            )
        method.end_domain()
        self.log.losses = None
        with self.around_scoring():
            self._score_stage()
        if not self.finished:
            self._begin_stage()

    def _log_point(self) -> dict[str, Any]:
        """A user's method has nothing to report of steps that are not its own."""
        report = {} if self.plain and self._users else reported(self.method.report())
        return {"domain": self.method.domain, **report}

    def scores(self) -> dict[str, Any]:
        return dict(self.matrices)

    def figures(self) -> dict[str, float | None]:
        """By the class's function: a method may have an attribute of that name."""
        costs = self._costs.figures()
        return final_figures(type(self.method).metrics(self.method)) | costs

    def weights(self) -> dict[str, Tensor]:
        """With `heads`, the head that scores each domain, if for some domain that is not its own."""
        final = self.network.named_tensors()
        named = dict(final)
        if self.network.backbone.frozen and self.config.backbone == "pretrained":
            named = {name: own for name, own in named.items() if not name.startswith("trunk.")}
        heads, gates = zip(*map(self.method.scoring, range(len(self.config.domains))), strict=True)
        if list(heads) != list(range(len(heads))):
            named["heads"] = self.streams.send([int(head) for head in heads])
        if self._own and self._own.within_backbone():
            named["adapted"] = torch.tensor(True)
        named |= {f"gates{domain}": own for domain, own in enumerate(gates) if own is not None}
        for domain, head in enumerate(heads):
            differing = self._in_place_of(final, domain, head)
            named |= {f"domain{domain}.{name}": own for name, own in differing.items()}
        own = {name: value for name, value in vars(self.method).items() if name != "moments"}
        return named | dict(_tensors_in(own, "method"))

    def _in_place_of(self, final: dict[str, Tensor], domain: int, head: int) -> dict[str, Tensor]:
        """Return what differs from the final network in the trunk and the head that score the domain."""
        snapshot = self.method.scored_by(domain)
        if snapshot is None and self.network.backbone.past is None:
            return {}
        own = (self.learner if snapshot is None else snapshot.scorer()).network.named_tensors(int(head))
        used = "trunk.", f"head{0 if self.network.shared_head else int(head)}."
        return {
            name: each for name, each in own.items() if name.startswith(used) and not each.equal(final[name])
        }

    def state(self) -> dict[str, Any]:
        return {
            "network": self.network.tensors(),
            "attributes": self.network.backbone.attributes(),
            "gradients": [(weights.requires_grad, weights.grad) for weights in self._leaves()],
            "method": {name: value for name, value in vars(self.method).items() if name != "context"},
            "scheduled": self.method.context.scheduled,
            "own": self._own and self._own.state(),
            "costs": self._costs.state(),
            "matrices": self.matrices,
            "log": vars(self.log),
            "streams": self.streams.state(),
        }

    def live(self) -> dict[str, Any]:
        """What a method may refer to, which a resumed trial makes anew and `load` fills."""
        modules = {f"module {path}": each for path, each in self.network.module.named_modules()}
        parameters = {f"parameter {path}": each for path, each in self.network.module.named_parameters()}
        vectors = {f"weights {number}": each for number, each in enumerate(self.network.trained())}
        return {"the learner": self.learner, **modules, **parameters, **vectors}

    def load(self, state: dict[str, Any]) -> None:
        """Release 0.1.0 saved no attributes, gradients or `scheduled`."""
        for tensor, saved in zip(self.network.tensors(), state["network"], strict=True):
            tensor.copy_(saved)
        self.network.backbone.load_attributes(state.get("attributes", {}))
        for weights, (trained, gradient) in zip(self._leaves(), state.get("gradients", ()), strict=False):
            weights.requires_grad_(trained).grad = gradient
        context = self.method.context
        context.scheduled = state.get("scheduled", False)
        self._costs.load(state.get("costs"))
        vars(self.method).clear()
        vars(self.method).update({"context": context, **state["method"]})
        if self._own:
            self._own.load(state.get("own") or [])
        self.network.backbone.domain = self.method.domain
        self.matrices = state["matrices"]
        vars(self.log).update(state["log"])
        self.streams.load(state["streams"])
        self._graphed = GraphedStep(self.streams)

    def watched(self) -> list[Tensor]:
        """A module's buffers may hold infinities on purpose."""
        return self.network.tensors() if self.config.backbone == "conv" else self.network.trained()

    def stage_state(self) -> dict[str, Any]:
        if self.plain:
            own = {"moments": self.method.moments, "scheduled": self.method.context.scheduled}
            return (
                self._plain_state()
                | own
                | {"losses": self.log.losses, "costs": self._costs.state(plain=True)}
            )
        state = self.state()
        del state["matrices"]
        if not self._users:  # The next domain resets them, and no built-in method reads them before.
            state["method"]["moments"] = {}
        if state["streams"]["init"] == self._initialised:  # Each further head has moved it.
            del state["streams"]["init"]
        return state

    def load_stage(self, number: int, state: dict[str, Any]) -> None:
        while self.stages_done < number:
            self._score_stage()
        own, theirs = self.state(), self.network.count_heads(state["network"])
        state = {"costs": None} | state | {"network": self.network.fitted(state["network"])}
        if "losses" in state:
            self.load(own | state | {"streams": own["streams"] | state["streams"]})
            self.method.moments, self.method.steps_done = state["moments"], sum(map(len, state["losses"]))
            self.log.replay(state["losses"], self.config.steps, self._log_point)
            return
        ours, saved = len(self.network.heads), state["gradients"]
        gradients = (
            saved[: 1 + min(theirs, ours)] + own["gradients"][1 + theirs : 1 + ours] + saved[1 + theirs :]
        )
        self.load(
            own | state | {"gradients": gradients, "streams": {"init": self._initialised} | state["streams"]}
        )

    def _plain_state(self) -> dict[str, Any]:
        streams = {name: at for name, at in self.streams.state().items() if name in PLAIN_STREAMS}
        attributes = self.network.backbone.attributes()
        return {"network": self.network.tensors(), "attributes": attributes, "streams": streams}

    def _leaves(self) -> list[Tensor]:
        return [*self.network.trained(), *self.network.backbone.parameters]


def _refuse_weights(learner: Learner) -> None:
    for name, value in (vars(type(learner)) | vars(learner)).items():
        if isinstance(value, Tensor | nn.Module):
            raise InputError(
                f"learner: its attribute {name} would be neither trained nor saved. "
                "Return such weights from initial_weights(), and read them with weights()."
            )


def _tensors_in(value: Any, path: str, depth: int = 8) -> Iterator[tuple[str, Tensor]]:
    """The dense real ones, in modules, lists, tuples and dicts."""
    if isinstance(value, Tensor):
        if value.layout == torch.strided and not (value.is_complex() or value.is_quantized or value.is_meta):
            yield path, value
    elif depth and isinstance(value, nn.Module | dict | list | tuple):
        value = value.state_dict() if isinstance(value, nn.Module) else value
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _tensors_in(item, f"{path}.{key}", depth - 1)
