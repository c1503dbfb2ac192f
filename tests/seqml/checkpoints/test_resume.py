"""`run_trial` and its checkpoints."""

import json
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest
from seqml.checkpoints import state as checkpoint

from seqml.plugins.registry import BUILT_IN, definition
from seqml.runtime.provenance import resumed
from seqml.runtime.trial import Checkpoints
from tests import tiny
from tests.seqml.methods.test_every_method import QUICK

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


def plain():
    result = tiny.result(tiny.DOMAINS)
    return result.curves, result.scores


def own_method(folder, monkeypatch, state):
    (folder / "mine.py").write_text(
        "import collections, torch, seqml\n"
        "class Mine(seqml.Method):\n"
        "    def setup(self):\n"
        f"        self.kept = {state}\n"
    )
    monkeypatch.chdir(folder)
    return tiny.DOMAINS | {"method": "mine:Mine"}


@pytest.mark.parametrize(
    ("state", "reason"),
    [
        ("torch.Generator()", "method.kept is a Generator"),
        ("[collections.defaultdict(list)]", "method.kept[0] is a defaultdict"),
        ("self.trunk.detach()[3:5]", "network[0] and method.kept share their memory"),
        ("[[]] * 2", "method.kept[0] and method.kept[1] share their memory"),
    ],
)
def test_a_method_whose_state_would_not_come_back_runs_on_with_one_warning(
    tmp_path, monkeypatch, state, reason
):
    result, saved, [warning] = run(own_method(tmp_path, monkeypatch, state))
    assert reason in warning
    assert (result.curves, result.scores, saved) == (*plain(), [])


def test_separate_parts_of_one_tensor_can_be_saved(tmp_path, monkeypatch):
    _, saved, warnings = run(own_method(tmp_path, monkeypatch, "[*torch.ones(3, 2), torch.ones(0), (), ()]"))
    assert saved and not warnings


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
                self.network.heads[0].requires_grad_(False)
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
            facts = [hasattr(self, "doomed"), self.network.heads[0].requires_grad, repr(self.total), *ties]
            return {"facts": [*facts, self.scale.grad, repr(self.phase)]}
"""


def test_a_users_method_resumes_exactly_from_every_checkpoint(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "parts.py").write_text("RATE = [0.01]")
    settings = tiny.own_method(tmp_path, WHOLE)
    unbroken, saved, warnings = run(settings)
    assert (len(saved), warnings) == (11, [])
    for last in saved:
        again, _, warnings = run(settings, last=last)
        assert (figures(again), warnings) == (figures(unbroken), [])


ELSEWHERE = """
    SEEN, RNG, COUNT, WEIGHTS = [], np.random.default_rng(0), 0, torch.zeros(2)
    def note(seen=[]):
        seen.append(0)
    def counter():
        seen = []
        return lambda: seen.append(0)
    tick = counter()
    @functools.cache
    def store():
        return []
    class Helper:
        class Inner:
            seen = []
        @staticmethod
        def note(*, seen={{}}):
            seen[0] = 0
    class Mine(seqml.Method):
        __slots__ = ("slot",)
        seen = []
        class Options(seqml.MethodOptions):
            layers: list[int] = [0]
        def setup(self):
            self.seen.append(0)
        def end_domain(self):
            global COUNT, NEW
            {}
"""


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ("self.seen.append(0)", "mine.Mine.seen"),
        ("SEEN.append(0)", "mine.SEEN"),
        ("RNG.random()", "mine.RNG"),
        ("WEIGHTS.add_(1)", "mine.WEIGHTS"),
        ("WEIGHTS.grad = torch.ones(2)", "mine.WEIGHTS"),
        ("COUNT += 1", "mine.COUNT"),
        ("NEW = 1", "mine.NEW"),
        ("globals().pop('COUNT', 0)", "mine.COUNT"),
        ("note()", "mine.note"),
        ("tick()", "mine.tick"),
        ("store().append(0)", "mine.store"),
        ("Helper.Inner.seen.append(0)", "mine.Helper.Inner.seen"),
        ("Helper.note()", "mine.Helper.note"),
        ("import parts; parts.SEEN.append(0)", "parts.SEEN"),
        ("self.slot = 1", "method.slot"),
        ("self.options.layers.append(1)", "options.layers"),
        ("self.learner.extra = 1", "learner.extra"),
        ("self.trunk.register_hook(lambda g: g)", "hook of the network's weights"),
        ("torch.backends.cudnn.benchmark = True", "torch's backends.cudnn.benchmark"),
    ],
)
def test_state_outside_the_attributes_is_named_once_it_changes(tmp_path, monkeypatch, change, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "parts.py").write_text("SEEN = []")
    result, saved, [warning] = run(tiny.own_method(tmp_path, ELSEWHERE.format(change)))
    assert f"{name} has changed since setup()" in warning
    assert (result.status, len(saved)) == ("done", tiny.DOMAINS["steps"])


def test_a_generator_at_module_level_may_have_changed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "RATES = (rate for rate in range(9))\nclass Mine(seqml.Method): pass"
    _, saved, [warning] = run(tiny.own_method(tmp_path, text))
    assert warning.startswith("mine.RATES may have changed") and not saved


@pytest.mark.parametrize("name", BUILT_IN["method"])
def test_a_subclass_of_a_built_in_method_can_be_saved(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    base = definition("method", name)
    text = f"from {base.__module__} import {base.__name__} as Base\nclass Mine(Base): pass"
    options = {f"method.{key}": value for key, value in QUICK.get(name, {}).items()}
    _, saved, warnings = run(tiny.own_method(tmp_path, text) | options, NEVER)
    assert (len(saved), warnings) == (2 if base.ordered else 0, [])


def test_a_released_checkpoint_loads_without_gradients_or_generators():
    with tarfile.open(Path(__file__).parents[2] / "golden" / "format-1.tar.gz") as store:
        sealed = store.extractfile("runs/trials/0c4e7f8868975043/checkpoint").read()
    state = checkpoint.loads(sealed[:-32].partition(b"\n")[2], "cpu")
    assert state.keys().isdisjoint({"gradients", "generators"})
    again = tiny.domains(domains=["a", "b"], image_size=8)
    again.load(state)
    assert again.network.trunk.tolist() == state["network"][0].tolist()
    assert again.network.trunk.requires_grad and again.log.curves["loss"] == [pytest.approx(1.0605521)]
