"""Lets a method learn one domain after another, and scores the domains."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor, nn

from seqml.data.augment import augmented
from seqml.data.dataset import SPLITS, scored
from seqml.data.device_cache import DeviceCache
from seqml.data.episodes import Episodes, Sampler
from seqml.errors import InputError
from seqml.learners.base import Learner
from seqml.methods.base import Context, Method
from seqml.methods.domain_memory import DomainMemory
from seqml.methods.memory import Memory
from seqml.methods.own_parameters import OwnParameters
from seqml.methods.reservoir import Reservoir
from seqml.methods.routing import NearestMean
from seqml.networks.contents import attributes_of, set_attributes
from seqml.networks.conv import CHANNELS
from seqml.networks.fast.cuda_graph import GraphedStep
from seqml.networks.parameter import BackboneParameter
from seqml.protocols import metrics as accuracies
from seqml.protocols.domains.costs import costs
from seqml.protocols.domains.reports import final_figures, reported
from seqml.protocols.domains.scoring import accuracy, evaluation_episodes, right_answers, routes
from seqml.protocols.domains.settings import END, LEARN, START, DomainsConfig
from seqml.protocols.domains.weights import trained_weights
from seqml.protocols.sampling import make_sampler, skip_embedding
from seqml.protocols.staged import UNNAMED, StagedProtocol
from seqml.rng import Streams


class Domains(StagedProtocol):
    config: DomainsConfig

    def setup(self) -> None:
        config = self.config
        learning = config.for_learning(self._note_evaluation_key)
        self.streams = Streams(self.seed, self.device, self.trial.dtype)
        self.learner: Learner = config.definition("learner")(learning, self.streams)
        self.network = self.learner.network
        self.network.backbone.check_trainable()
        _refuse_weights(self.learner)
        if config.code:
            for parameter in self.network.module.parameters():
                parameter.__class__ = BackboneParameter

        training = self._make_samplers()
        augment = partial(augmented, config, self.streams)
        memory, told = self._make_memory(training, augment), training[: len(learning.domains)]
        self.context = Context(learning, self.learner, told, memory, self.streams, self.trial.alive, augment)
        if config.routes:
            self.context.nearest_domain = NearestMean(self.network.backbone, training, self.trial.alive)

        self._method_is_users = "method" in config.plugins.sources
        self._passes = self.network.backbone.passes
        self._counting = self._passes.watching if self._method_is_users else nullcontext
        self._graphed = GraphedStep(self.streams, config.replayable)
        self._domain = self._first_domain = 0 if config.ordered else len(config.domains) - 1
        with self._counting():
            self.method: Method = config.definition("method")(self.context)
            if self._method_is_users:
                self.context.own_parameters = OwnParameters(self.method)
            self._initial_trunk_sum = self.network.trunk.detach().sum()
            self._begin_domain(self._first_domain)

    def _note_evaluation_key(self) -> None:
        self.read_evaluation_key = True

    def _make_samplers(self) -> list[Sampler]:
        """Make one for each split of each data set, and return those that the method trains on."""
        config, datasets = self.config, self.trial.datasets
        self._device_cache = DeviceCache(self.device)
        source = CHANNELS, self.streams, self.network.backbone, self.trial.alive, self._device_cache
        self.samplers = {
            part: [make_sampler(config, datasets[name], part, *source) for name in config.datasets]
            for part in SPLITS
        }
        self._scored = scored(datasets[name] for name in config.domains)
        training = self.samplers["train"][: len(config.domains)]
        self._used = [sampler for part in self._scored for sampler in self.samplers[part]]
        self._used += training if config.trains or config.routes else []
        together = [[sampler] for sampler in self._used]
        if not config.ordered:
            together.append(training)
        self._device_cache.reserve(together)
        return training

    def _make_memory(self, training: list[Sampler], augment: Callable[[Episodes, str], Episodes]) -> Memory:
        config = self.config
        if config.memory_size:
            return Reservoir(
                training, self.streams, config.memory_size, augment, config.boundaries == "hidden"
            )
        return DomainMemory(training, self.streams, getattr(config.options, "memory_tasks", 0), augment)

    def begin(self) -> None:
        kind, domain = self.stage.name
        with self._counting():
            if kind == LEARN and domain != self._first_domain:
                self._begin_domain(domain)
            elif kind == END:
                self._end_domain()

    def _begin_domain(self, domain: int) -> None:
        method = self.method
        self._domain = method.domain = domain
        method.moments = {}
        self.steps_done = method.steps_done = 0
        self._device_cache.switch_to(("train", domain))
        self.network.backbone.begin_domain(domain)
        self.network.head(domain)
        method.begin_domain()
        self._graphed.reset()

    def steps(self) -> int:
        return self.method.steps() if self.stage.name[0] == LEARN else 0

    def step(self) -> Tensor:
        method = self.method
        self._device_cache.switch_to(("train", self._domain))
        self.context.trained_on.clear()
        with self._counting():
            loss = self._graphed(method.step)
        self.context.memory.offer(self._domain, self.context.trained_on)
        self.steps_done, method.steps_done = self.steps_done + 1, method.steps_done + 1
        if self.context.own_parameters:
            self.context.own_parameters.check(loss)
        return loss

    def _end_domain(self) -> None:
        config = self.config
        unapplied = (config.schedule != "constant" or config.weight_decay) and not self.context.scheduled
        if unapplied and not self.network.trunk.sum().equal(self._initial_trunk_sum):
            raise InputError(
                f"method: {config.method} changes the trunk by itself, so `schedule` and `weight_decay` "
                "have not applied. Use descend(), or apply schedule() and config.weight_decay yourself."
            )
        self._device_cache.switch_to(("train", self._domain))
        self.method.end_domain()

    def evaluate(self, evaluation: tuple[str, int]) -> float | list[float]:
        """Return the accuracy in percent and, if episodes are routed, how often to their own data set.

        Otherwise a domain that was not trained on takes the latest domain's head.
        """
        (part, domain), method, config = evaluation, self.method, self.config
        sampler, started = self.samplers[part][domain], self.stage.name[0] != START
        index = evaluation_episodes(sampler, part, config.eval_tasks)
        chosen = np.full(len(index), min(domain, method.domain))
        self._graphed.reset()
        with self._passes.uncounted():  # A user's `scoring` may make passes too.
            if config.routes and started:
                chosen = routes(method, sampler, index, partial(self._device_cache.switch_to, (part, domain)))
            self._device_cache.switch_to((part, domain))
            percent = accuracy(method, sampler, part, index, chosen, started)
        if not config.routes:
            return percent
        data = config.data_keys(self.trial.datasets)
        return [percent, 100 * sum(data[n] == data[domain] for n in chosen) / len(chosen)]

    def rehearse(self) -> None:
        """Score without the method, which may not be ready before a domain ends."""
        sampler = self.samplers["test"][0]
        right_answers(
            self.learner, sampler, evaluation_episodes(sampler, "test", 1), 0, None, self.trial.alive
        )
        # Our methods make other passes through a user's backbone later, and need no whole domain before.
        later = self.method.domain + 1 < len(self.method.config.domains)
        if later and "backbone" in self.config.plugins.sources and not self._method_is_users:
            self._begin_domain(1)
            if self.method.steps():
                self.step()

    def skip_steps(self) -> None:
        if steps := self.steps():
            self.method.steps_done += steps - self.steps_done
            self.steps_done = steps

    def skip_caching(self) -> float:
        return skip_embedding(self._used)

    def report(self) -> dict[str, Any]:
        return {"domain": self._domain, **reported(self.method.report())}

    def watched(self) -> list[Tensor]:
        """A module's buffers may hold infinities on purpose."""
        if self.config.backbone == "conv":
            return [*self.network.tensors().values()]
        return self.network.trained()

    def progress(self, evaluated: float) -> float:
        kind, domain = self.stage.name
        if kind == END:
            within = (self.steps_done + evaluated) / (self.steps_done + 1)
        else:
            within = self.steps_done / (self.steps() + 1)
        return (domain - self._first_domain + within) / (len(self.config.domains) - self._first_domain)

    def scores(self) -> dict[str, Any]:
        scores: dict[str, list[Any]] = {f"{prefix}matrix": [] for prefix in self._scored.values()}
        stages = self.config.stages(self.trial.datasets)
        for stage in stages[: stages.index(self.stage) + 1]:
            for name, part, positions in self.config.rows(stage, self.trial.datasets):
                row: list[Any] = [
                    None if n is None else self.measured[stage.name][part, n] for n in positions
                ]
                if self.config.routes:
                    routing = [None if pair is None else pair[1] for pair in row]
                    row = [None if pair is None else pair[0] for pair in row]
                    if name == f"{self._scored[part]}matrix":
                        scores[f"{self._scored[part]}routing"] = routing
                scores.setdefault(name, []).extend(row if name.endswith("unseen") else [row])
        return scores

    def score(self, split: str) -> dict[str, float | None]:
        return accuracies.of_split(self.scores(), split, domains=self.config.domains)

    def validation_so_far(self) -> dict[str, float | None]:
        """There are none where `score_every` leaves out some of the domains so far."""
        kind, domain = self.stage.name
        if kind != END or (domain + 1) % self.config.score_every:
            return {}
        figures = self.score("val")
        return {f"val_{name}": figures.get(name) for name in self.config.metrics() if name != UNNAMED}

    def metrics(self) -> dict[str, float | None]:
        used = costs(self.method)
        # By the class's function: a method may have an attribute of that name.
        of_method = final_figures(type(self.method).metrics(self.method))
        return super().metrics() | of_method | used

    def weights(self) -> dict[str, Tensor]:
        return trained_weights(self.method)

    def fast_cpu(self) -> str | None:
        return self.network.backbone.fast_cpu

    def frozen_weights(self) -> dict[str, Tensor]:
        return self.network.backbone.frozen_weights()

    def state(self) -> dict[str, Any]:
        method, parameters = attributes_of(self.method), self.context.own_parameters
        # The next domain resets them, and no built-in method reads them before.
        built_in = not self._method_is_users
        if built_in and self.method.steps_done >= self.method.steps() and not self.stage.extensible_steps:
            method["moments"] = {}
        return {
            "network": self.network.state(),
            "method": method,
            "scheduled": self.context.scheduled,
            "revisited": sorted(self.context.revisited),
            "passes": self._passes.total,
            "trained parameters": parameters.state() if parameters else [],
            "streams": self.streams.state(),
            **self.context.memory.state(),
        }

    def load(self, state: dict[str, Any]) -> None:
        set_attributes(self.method, state["method"])
        self._domain, self.steps_done = self.method.domain, self.method.steps_done
        self.context.memory.load(state)
        self.network.load(state["network"], self.method.domain)
        self.context.scheduled, self.context.revisited = state["scheduled"], set(state["revisited"])
        self._passes.total.copy_(state["passes"])
        if self.context.own_parameters:
            self.context.own_parameters.load(state["trained parameters"])
        self.streams.load(state["streams"])
        self._graphed.reset()

    def fixtures(self) -> dict[str, Any]:
        lent = {name: getattr(self.context, name) for name in ("config", "learner", "memory", "streams")}
        return lent | {"context": self.context, "method": self.method, "network": self.network}

    def shared_with_user(self) -> dict[str, Any]:
        return {
            "learner": self.learner,
            "network": self.network,
            **self.network.backbone.layers_and_weights(),
        }


def _refuse_weights(learner: Learner) -> None:
    for name, value in (vars(type(learner)) | vars(learner)).items():
        if isinstance(value, Tensor | nn.Module):
            raise InputError(
                f"learner: its attribute {name} would be neither trained nor saved. "
                "Return such weights from initial_weights(), and read them with weights()."
            )
