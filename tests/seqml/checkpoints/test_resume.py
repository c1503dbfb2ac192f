"""`run_trial` and its checkpoints."""

import json
from dataclasses import replace

import pytest
import safetensors.torch

from seqml.plugins.registry import BUILT_IN, definition
from seqml.runtime.checkpoints import Checkpoints
from seqml.runtime.provenance import resumed
from tests import tiny
from tests.golden.figures import QUICK

NEVER = 10**9
TRIALS = {name: tiny.DOMAINS | {"method": name} for name in ("sequential", "joint", "fixfirst", "block-lr")}
"""Each way to divide a trial into stages, and a method with curves. `test_contract` resumes every method."""


def run(settings, seconds=0, last=None, **options):
    saved, warnings = [], []
    checkpoints = Checkpoints(seconds, saved.append, warnings.append, last)
    return tiny.result(settings, checkpoints=checkpoints, **options), saved, warnings


def figures(result):
    return result.status, result.trial_id, result.metrics, result.scores, result.curves, result.weights


@pytest.mark.parametrize("settings", [tiny.TASKS, *TRIALS.values()], ids=["tasks", *TRIALS])
def test_a_trial_resumed_in_mid_domain_has_the_bits_of_an_unbroken_one(settings):
    unbroken, saved, warnings = run(settings)
    middle = len(saved) // 2
    again, rest, _ = run(settings, last=saved[middle])
    assert figures(again) == figures(unbroken)
    assert [each.fraction for each in rest] == [later.fraction for later in saved[middle + 1 :]]
    assert rest and not warnings


def test_the_end_of_a_domain_is_saved_whatever_the_timer_and_saving_changes_nothing():
    result, saved, _ = run(tiny.DOMAINS, NEVER)
    assert [each.fraction for each in saved] == [1 / 3, 2 / 3]
    assert figures(result) == figures(tiny.result(tiny.DOMAINS))
    assert "resumed" not in result.provenance


def test_time_and_provenance_cover_every_part_of_a_resumed_trial():
    _, (first, _), _ = run(tiny.DOMAINS, NEVER)
    _, [second], _ = run(tiny.DOMAINS, NEVER, replace(first, seconds=5000.0), threads=2)
    result, _, _ = run(tiny.DOMAINS, NEVER, second)
    assert result.seconds > second.seconds > 5000
    assert result.provenance["resumed"] == [{"at": 1 / 3, "threads": 1}, {"at": 2 / 3, "threads": 2}]
    assert (result.provenance["threads"], result.provenance["device"]) == (1, "cpu")
    json.dumps(result.provenance)


def test_a_trial_that_changed_devices_names_them_all():
    moved = resumed({"device": "H100"}, {"device": "cpu"}, 0.25)
    assert resumed({"device": "H100"}, moved, 0.5) == {
        "device": "cpu + H100",
        "resumed": [{"at": 0.25, "device": "cpu"}, {"at": 0.5}],
    }


def resumes_exactly(settings, every=3):
    unbroken, saved, warnings = run(settings)
    assert unbroken.status == "done" and not warnings
    for last in saved[1::every]:
        again, _, warnings = run(settings, NEVER, last)
        assert (figures(again), warnings) == (figures(unbroken), [])
    return unbroken


@pytest.mark.parametrize(
    "told_less", [{"boundaries": "hidden", "schedule": "cosine"}, {"test_domain": "hidden"}], ids=str
)
def test_a_trial_that_is_told_less_resumes_from_every_checkpoint(told_less):
    small = {"domains": ["a", "grey"], "steps": 2, "domain_steps": {"a": 1}, "eval_tasks": 1, "image_size": 9}
    method = {"name": "der", "memory_size": 3, "replay_tasks": 1}
    resumes_exactly(tiny.DOMAINS | small | told_less | {"method": method, "bn_eval": "support"}, every=1)


@pytest.fixture
def mine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda text: tiny.own_method(tmp_path, text) | {"domains": ["a", "b"], "eval_tasks": 1}


@pytest.mark.parametrize(
    ("state", "reason"),
    [
        ("[(n for n in range(3))]", "self.kept cannot be checkpointed: TypeError: cannot pickle 'generator'"),
        ("self.trunk * 2", "self.kept cannot be checkpointed: it holds a tensor that carries a graph"),
        ("__import__('argparse').ArgumentParser()", "it holds argparse.ArgumentParser"),
    ],
)
def test_a_method_whose_state_would_not_come_back_runs_on_with_one_warning(mine, state, reason):
    settings = mine(f"class Mine(seqml.Method):\n    def setup(self): self.kept = {state}")
    result, saved, [warning] = run(settings)
    alone = tiny.result(settings | {"method": "sequential"})
    assert reason in warning
    assert (result.curves, result.scores, saved) == (alone.curves, alone.scores, [])


REPLAYS = """
    import dataclasses
    Pair = collections.namedtuple("Pair", "batch weight")
    class Kind(enum.Enum):
        OLD = 1
    @dataclasses.dataclass
    class Buffer:
        items: list
    class Mine(seqml.Method):
        def setup(self):
            self.rng, self.kind = np.random.default_rng(0), Kind.OLD
            self.counts = collections.defaultdict(lambda: 1)
            self.store = {}
            self.part, self.optimiser = self.trunk.detach()[:5], torch.optim.Adam([self.head])
            self.rates = torch.optim.lr_scheduler.LambdaLR(
                self.optimiser, lambda step: 1 / (1 + self.domain + step)
            )
        def loss(self, batch):
            self.counts[self.kind] += 1
            self.part.mul_(0.9)
            self.optimiser.step(), self.rates.step()
            {}
            old = kept[self.rng.integers(len(kept))]
            weight = self.counts[Kind.OLD] * self.rates.get_last_lr()[0]
            return self.learner.loss(batch) + weight * self.learner.loss(old, track=False)
"""


@pytest.mark.parametrize(
    ("store", "keeping", "batches"),
    [
        ("None", "self.store = self.store or batch; kept = [self.store]", 1),
        ("collections.deque(maxlen=2)", "self.store.append(batch); kept = self.store", 2),
        (
            "Buffer([])",
            "self.store.items.append(Pair(batch, 1)); kept = [x.batch for x in self.store.items]",
            6,
        ),
    ],
)
def test_ordinary_state_is_checkpointed_and_its_images_are_counted_but_not_stored(
    mine, store, keeping, batches
):
    result = resumes_exactly(mine(REPLAYS.format(store, keeping)))
    assert result.metrics["cost.memory"] == batches * 2 * 3 * (2 + 3)
    assert [name for name in safetensors.torch.load(result.weights) if "store" in name] == []


def test_a_kept_batch_keeps_the_features_of_a_frozen_backbone(mine):
    text = REPLAYS.format("[]", "self.store.append(batch); kept = self.store")
    resumes_exactly(tiny.on(tiny.RESNET | {"frozen": True}, mine(text)))


WHOLE = """
    import logging, re, threading
    from random import random as uniform
    from numpy.random import rand
    LOCK, LOG, WORD = threading.Lock(), logging.getLogger("x"), re.compile("x")
    TABLE, LATE = torch.ones(3), []
    LAYER, SQUARE = torch.nn.Linear(1, 1), lambda x: x * x
    class Mine(seqml.Method):
        class Options(seqml.MethodOptions):
            layers: list[int] = [0]
        def setup(self):
            self.doomed, self.late, self.layers = 1, LATE, self.options.layers
            self.scale, self.phase = torch.nn.Parameter(torch.ones(())), torch.ones((), dtype=torch.cdouble)
            self.total = np.float32(0)
        def begin_domain(self):
            if self.domain == 1:
                del self.doomed
                self.network.head(0).requires_grad_(False)
        def step(self):
            from parts import RATE
            loss = self.loss(self.sample()) * self.scale
            loss.backward()
            self.descend("trunk", self.trunk, self.trunk.grad, RATE[0])
            self.descend("head", self.head, self.head.grad)
            self.descend("scale", self.scale, self.scale.grad)
            self.total += np.float32(uniform() + rand() + torch.rand(()).item())
            self.phase = self.phase * 1j
            return loss
        def report(self):
            ties = [self.late is LATE, self.layers is self.options.layers]
            facts = [hasattr(self, "doomed"), self.network.head(0).requires_grad, repr(self.total), *ties]
            return {"facts": [*facts, self.scale.grad, repr(self.phase)]}
"""


def test_a_users_method_resumes_exactly_from_every_checkpoint(mine, tmp_path):
    (tmp_path / "parts.py").write_text("RATE = [0.01]")
    resumes_exactly(mine(WHOLE), every=1)


ELSEWHERE = """
    SEEN, RNG, COUNT, WEIGHTS, GONE = [], np.random.default_rng(0), 0, torch.zeros(2), 1
    NOISE = torch.rand(())
    def note(seen=[]):
        seen.append(0)
        return len(seen)
    def counter():
        count = 0
        def tick():
            nonlocal count
            count += 1
        return tick, lambda: count
    tick, ticks = counter()
    @functools.cache
    def store():
        return []
    class Helper:
        class Inner:
            seen = []
        def __init__(self, seen=[]):
            self.seen = seen
        @staticmethod
        def note(*, seen={{}}):
            seen[len(seen)] = 0
    class Mine(seqml.Method):
        __slots__ = ("slot",)
        seen = []
        class Options(seqml.MethodOptions):
            layers: list[int] = [0]
        def setup(self):
            self.seen.append(0)
        def loss(self, batch):
            global COUNT, NEW
            if self.steps_done == 1:
                {}
            return self.learner.loss(batch) * (1 + float({}))
"""


@pytest.mark.parametrize(
    ("change", "reading"),
    [
        ("self.seen.append(0)", "len(Mine.seen)"),
        ("Mine.new = getattr(Mine, 'new', 0) + 1", "getattr(self, 'new', 0)"),
        ("SEEN.append(0)", "len(SEEN) + NOISE"),
        ("pass", "RNG.random()"),
        ("WEIGHTS.add_(1)", "WEIGHTS[0]"),
        ("WEIGHTS.grad = torch.ones(2)", "WEIGHTS.grad is None"),
        ("COUNT += 1", "COUNT"),
        ("NEW = 1", "globals().get('NEW', 0)"),
        ("globals().pop('GONE', 0)", "'GONE' in globals()"),
        ("pass", "note()"),
        ("Helper.Inner.seen.append(0)", "len(Helper.Inner.seen)"),
        ("Helper().seen.append(0)", "len(Helper().seen)"),
        ("tick()", "ticks()"),
        ("import parts; parts.SEEN.append(0)", "self.steps_done and len(__import__('parts').SEEN)"),
        ("self.slot = 1", "getattr(self, 'slot', 0)"),
        ("self.options.layers.append(1)", "len(self.options.layers)"),
        ("self.learner.extra = 1", "hasattr(self.learner, 'extra')"),
        ("torch.backends.cudnn.benchmark = True", "torch.backends.cudnn.benchmark"),
    ],
)
@pytest.mark.slow
def test_state_outside_the_attributes_comes_back_too(mine, tmp_path, change, reading):
    (tmp_path / "parts.py").write_text("import threading\nSEEN, LOCK = [], threading.Lock()")
    resumes_exactly(mine(ELSEWHERE.format(change, reading)), every=5)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("store().append(0)", "the variable store cannot be checkpointed"),
        ("Helper.note()", "the variable note cannot be checkpointed"),
        ("self.trunk.register_hook(lambda g: g)", "hooks of the backbone's trunk have changed"),
        ("self.network.module.register_forward_hook(lambda *_: None)", "hooks of the backbone's layer"),
    ],
)
def test_state_that_cannot_be_saved_is_named_once_it_changes(mine, change, reason):
    result, saved, [warning] = run(mine(ELSEWHERE.format(change, 0)))
    assert reason in warning
    assert (result.status, len(saved)) == ("done", 1)


LAYERED = """
    from torch import nn
    TABLE, ARRAY, __count = torch.ones(2, 3), np.ones(4), [0]
    def count():
        __count[0] += 1
        return __count[0]
    def make():
        class Base(seqml.Method):
            calls = 0
        return Base
    class Gate(nn.Linear):
        mask, last = 1, None
        def forward(self, x):
            y = super().forward(x) * self.mask
            if self.training:
                last, self.last = self.last, y.mean(0)
                y = y if last is None else y + last.detach()
            return y
    def net():
        layers = nn.Linear(12, 6), nn.BatchNorm1d(6), Gate(6, 4)
        return nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), *layers)
    class Warm(torch.optim.SGD):
        calls = 0
        def step(self):
            self.calls += 1
            self.param_groups[0]["lr"] = 0.01 * self.calls
            super().step()
    class Mine(make()):
        def setup(self):
            self.layer, self.optimiser = self.network.module[2], {optimiser}
            self.layer.anchors, self.rows, self.tail = [], list(TABLE), ARRAY[2:]
            self.optimiser.register_step_post_hook(self.shrink)
        def shrink(self, *_):
            self.trunk.detach().mul_(0.9)
        def begin_domain(self):
            self.mask = self.network.module[4].mask = torch.ones(4)
        def update_trunk(self, gradient):
            self.trunk.grad = gradient
            self.optimiser.step({closure})
        def end_domain(self):
            self.mask[0] = self.rows[0][0] = self.tail[0] = 0
            self.layer.anchors.append(1)
            self.layer.weight.anchor = self.network.anchor = 2
            self.network.module[3].momentum = None
        def loss(self, batch):
            Mine.__base__.calls += 1
            return self.learner.loss(batch) * (self.calls + count())
        def report(self):
            added = getattr(self.layer.weight, "anchor", 0), getattr(self.network, "anchor", 0)
            return {{"seen": [*added, len(self.layer.anchors), TABLE.sum(), ARRAY.sum()]}}
"""


@pytest.mark.parametrize(
    ("optimiser", "closure"),
    [("Warm([self.trunk], 0.1)", ""), ("torch.optim.LBFGS([self.trunk], 0.01, 1)", "lambda: torch.ones(())")],
)
def test_state_in_optimisers_layers_views_and_unnamed_classes_comes_back(mine, optimiser, closure):
    resumes_exactly(tiny.on("mine:net", mine(LAYERED.format(optimiser=optimiser, closure=closure))), every=2)


@pytest.mark.parametrize(
    ("setup", "step"),
    [
        ("self.handle = self.network.module.register_forward_hook(print)", "pass"),
        ("generator()", "generator().random()"),
    ],
)
def test_a_hooks_handle_and_the_contents_of_a_cache_are_not_taken_for_saved(mine, setup, step):
    text = f"""
    generator = functools.cache(lambda: np.random.default_rng(0))
    class Mine(seqml.Method):
        def setup(self):
            {setup}
        def loss(self, batch):
            {step}
            return self.learner.loss(batch)
    """
    _, saved, [warning] = run(mine(text))
    assert "cannot be checkpointed" in warning and not saved


def test_images_count_once_although_a_helper_refers_to_the_method(mine):
    text = """
    class Helper:
        def __init__(self, method):
            self.method = method
    class Mine(seqml.Method):
        def setup(self):
            self.helper, self.kept = Helper(self), self.sample(1, stream="method").support
    """
    assert tiny.result(mine(text)).metrics["cost.memory"] == 3 * 2


def test_a_users_method_on_a_pretrained_backbone_resumes(mine, pretrained):
    settings = mine("class Mine(seqml.Method): ...") | {"domains": ["a"]}
    resumes_exactly(tiny.on({"name": "pretrained", "model": pretrained}, settings), every=2)


ANNOTATED = """
    import dataclasses, sys, typing
    STEPS: int = 0
    class Counted:
        def __init__(self, function):
            functools.update_wrapper(self, function)
            self.calls = 0
    @dataclasses.dataclass
    class Tally:
        count: int = 0
    class Own(seqml.Learner):
        scale: float = 2.0
        def logits(self, embedded):
            return self.scale * embedded.query @ embedded.support.mT @ self.targets(embedded.support)
    class Mine(seqml.Method):
        seen: list[int] = []
        @staticmethod
        @functools.cache
        def unused(value: int) -> int: ...
        @Counted
        def counted(value: int) -> int: ...
        def setup(self):
            self.tally = Tally()
        def loss(self, batch):
            global STEPS
            for each in Own, Mine, Tally, Mine.unused, sys.modules[__name__]:
                typing.get_type_hints(each), getattr(each, "__annotations__", None)
            STEPS, self.tally.count, self.counted.calls = STEPS + 1, STEPS, STEPS
            self.seen.append(0)
            return self.learner.loss(batch) * (STEPS + len(self.seen))
"""


def test_annotations_are_no_state_although_python_evaluates_and_caches_them_late(mine):
    resumes_exactly(mine(ANNOTATED) | {"learner": "mine:Own"}, every=3)


def test_a_generator_at_module_level_may_have_changed(mine):
    _, saved, [warning] = run(mine("RATES = (rate for rate in range(9))\nclass Mine(seqml.Method): pass"))
    assert warning.startswith("the variable RATES cannot be checkpointed") and not saved


def test_a_hook_of_setup_still_fills_the_list_that_the_method_reads(mine):
    text = """
    class Mine(seqml.Method):
        def setup(self):
            outputs = self.outputs = []
            self.network.module.register_forward_hook(lambda layer, x, y: outputs.append(y))
        def loss(self, batch):
            loss = self.learner.loss(batch) + sum(y.square().mean() for y in self.outputs)
            self.outputs.clear()
            return loss
    """
    settings = tiny.on(tiny.RESNET, mine(text)) | {"domains": ["a"]}
    unbroken, saved, _ = run(settings)
    assert figures(run(settings, NEVER, saved[0])[0]) == figures(unbroken)


@pytest.mark.parametrize("name", BUILT_IN["method"])
@pytest.mark.slow
def test_a_subclass_of_a_built_in_method_can_be_saved(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    base = definition("method", name)
    text = f"from {base.__module__} import {base.__name__} as Base\nclass Mine(Base): pass"
    options = {f"method.{key}": value for key, value in QUICK.get(name, {}).items()}
    _, saved, warnings = run(tiny.own_method(tmp_path, text) | options, NEVER)
    assert (len(saved), warnings) == (2 if base.ordered else 0, [])
