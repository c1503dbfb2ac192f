"""What a user's method owns is trained, or the trial is refused."""

import pytest
import torch
from safetensors.torch import load

from seqml.errors import InputError
from seqml.runtime.checkpoints import Checkpoints
from tests import tiny

METHODS = """
    import copy
    from torch import nn
    from seqml.methods.agem import AGEM
    class Heat(seqml.Method):
        def setup(self):
            self.heat, self.unused = nn.Parameter(self.trunk.new_ones(())), nn.Linear(1, 1)
            self.more = {"shift": [nn.Parameter(self.trunk.new_zeros(3))]}
        def loss(self, batch):
            return self.learner.cross_entropy(self.logits(batch) * self.heat + self.more["shift"][0])
    class ByHand(Heat):
        def begin_domain(self):
            self.adam = torch.optim.Adam([self.trunk, self.head, self.heat, *self.more["shift"]], 1e-3)
        def step(self):
            self.adam.zero_grad()
            (loss := self.loss(self.sample())).backward()
            self.adam.step()
            return loss
    class Extended(Heat):
        def step(self): return super().step()
    class Moving(Heat):
        def update_trunk(self, gradient):
            super().update_trunk(gradient)
            self.heat.detach().add_(1)
    class Anchored(seqml.Method):
        def end_domain(self): self.old = copy.deepcopy(dict(self.network.module.named_parameters()))
        def loss(self, batch):
            drift = sum(each.square().sum() for each in getattr(self, "old", {}).values())
            return self.learner.loss(batch) + drift
    class Flat(seqml.Method):
        def setup(self): self.old = copy.deepcopy(self.trunk)
        def loss(self, batch): return self.learner.loss(batch) + (self.trunk - self.old).square().sum()
    class Projected(AGEM):
        setup, loss = Heat.setup, Heat.loss
    class Forgetful(Heat):
        def step(self):
            loss = self.loss(self.sample())
            self.update_trunk(*self.gradients(loss, self.trunk))
            return loss.detach()
    class Backward(Heat):
        def step(self):
            (loss := self.loss(self.sample())).backward()
            self.update_trunk(self.trunk.grad)
            return loss
    class Idle(Heat):
        def begin_domain(self): self.adam = torch.optim.Adam([self.heat])
        def update_trunk(self, gradient): self.adam.step()
    HEAT = nn.Parameter(torch.ones(2))
    class Outside(seqml.Method):
        def loss(self, batch): return self.learner.loss(batch) * HEAT.sum()
    class Taught(seqml.Method):
        def setup(self): self.teacher = copy.deepcopy(self.network.module)
        def loss(self, batch):
            x = batch.query[0]
            return (self.teacher(x) - self.network.module(x)).square().mean() + self.learner.loss(batch)
    class FirstOnly(Heat):
        def step(self):
            loss = self.loss(self.sample())
            own = [self.heat, *self.more["shift"]] if self.domain == 0 else []
            for number, g in enumerate(self.gradients(loss, self.trunk, *own)):
                self.descend(str(number), [self.trunk, *own][number], g)
            return loss
    class Adapted(seqml.Method):
        def setup(self):
            self.gain = nn.Parameter(torch.ones(()))
            self.network.module.register_forward_hook(lambda module, x, y: y * self.gain)
"""


@pytest.fixture(autouse=True)
def methods(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny.own_method(tmp_path, METHODS)


@pytest.mark.parametrize("method", ["mine:Heat", "mine:Extended"])
def test_the_default_step_trains_them_as_torchs_adam_does(method):
    ours, theirs = (tiny.finish(tiny.domains(name)) for name in (method, "mine:ByHand"))
    assert abs(ours.method.heat - 1) > 1e-3
    tiny.close(ours.method.heat, theirs.method.heat)
    tiny.close(ours.method.more["shift"][0], theirs.method.more["shift"][0])
    tiny.close(ours.network.trunk, theirs.network.trunk, 1e-7)


def test_one_that_the_method_moves_itself_gets_no_second_step():
    assert tiny.finish(tiny.domains("mine:Moving")).method.heat.item() == 1 + 3 * tiny.DOMAINS["steps"]


def test_a_copy_of_the_backbone_is_never_trained_also_after_a_checkpoint():
    saved = []
    for last in (0, 1):
        checkpoints = Checkpoints(0, saved.append, pytest.fail, saved[-1] if last else None)
        with pytest.raises(InputError, match=r"depends on self\.old\..*requires_grad_\(False\)"):
            tiny.result(tiny.DOMAINS | {"method": "mine:Anchored"}, checkpoints=checkpoints)


@pytest.mark.parametrize("method", ["mine:Heat", "mine:FirstOnly"])
def test_they_resume_from_every_checkpoint_also_once_they_are_left_alone(method):
    settings, saved = tiny.DOMAINS | {"method": method, "domains": ["a", "b"], "steps": 2}, []
    whole = tiny.result(settings, checkpoints=Checkpoints(0, saved.append, pytest.fail))
    for last in saved:
        assert (
            tiny.result(settings, checkpoints=Checkpoints(1e9, id, pytest.fail, last)).weights
            == whole.weights
        )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "mine:Projected"}, r"depends on self\..*, which nothing trains"),
        ({"method": "mine:Idle"}, r"depends on self\.heat, which nothing trains"),
        ({"method": "mine:Flat"}, r"depends on self\.old, which nothing trains"),
        ({"method": "mine:Outside"}, r"a parameter of shape \(2,\)"),
        ({"method": "mine:Taught"}, r"depends on self\.teacher\..*requires_grad_\(False\)"),
        ({"method": "mine:Adapted"}, "has put parameters into the backbone"),
        ({"method": "mine:Adapted", "backbone": tiny.RESNET | {"frozen": True}}, "has put parameters into"),
    ],
)
def test_the_plan_refuses_one_that_would_never_train(settings, message):
    with pytest.raises(InputError, match=message):
        tiny.rehearse(tiny.on(settings.get("backbone", "conv"), tiny.DOMAINS) | settings)


@pytest.mark.parametrize("method", ["mine:Forgetful", "mine:Backward"])
def test_a_step_of_the_users_own_is_refused_at_the_domains_end_also_when_it_is_resumed(method):
    saved = []
    for last in (0, 1):
        checkpoints = Checkpoints(0, saved.append, pytest.fail, saved[-1] if last else None)
        with pytest.raises(InputError, match="which nothing trains"):
            tiny.result(tiny.DOMAINS | {"method": method}, checkpoints=checkpoints)
    assert len(saved) == tiny.DOMAINS["steps"] - 1


def test_an_adapter_in_a_backbone_that_is_called_trains_and_its_model_says_why_it_cannot_load():
    settings = tiny.on(tiny.RESNET, tiny.DOMAINS)
    result = tiny.result(settings | {"method": "mine:Adapted"})
    assert not load(result.weights)["method.gain"].equal(torch.ones(()))
    with pytest.raises(InputError, match="put parameters of its own into the backbone"):
        tiny.model(settings, result)
