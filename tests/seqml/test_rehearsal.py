"""The plan's trial of a step and a scoring pass: what passes it runs, and what does not is told why."""

import pytest
import torch

from seqml.errors import InputError
from seqml.plugins.registry import BUILT_IN
from tests import tiny

PARTS = """
    import torch.utils.checkpoint
    from torch import nn
    class Net(nn.Module):
        def __init__(self, kind="", norm=False):
            super().__init__()
            self.kind, self.first = kind, nn.Conv2d(3, 4, 3, 2)
            self.block = nn.Sequential(nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4) if norm else nn.Tanh())
        def forward(self, x):
            x = self.first(x.mul_(2) / 2 if self.kind == "in place" else x)
            x = nn.functional.dropout(x) if self.kind == "dropout" else x
            if self.kind in ("checkpoint", "reentrant"):
                x = torch.utils.checkpoint.checkpoint(self.block, x, use_reentrant=self.kind == "reentrant")
            else:
                x = self.block(x)
            x = x.mean((2, 3), keepdim=True)
            if self.kind == "tuple" and self.training:
                return x.flatten(1), x
            return x.squeeze() if self.kind == "squeeze" else x.flatten(1)
    def scripted(): return torch.jit.trace(Net(), torch.rand(2, 3, 17, 17))
    def parallel(): return nn.DataParallel(Net())
    class Attention(nn.Module):
        def __init__(self):
            super().__init__()
            self.patches = nn.Conv2d(3, 8, 4, 4)
            self.layer = nn.TransformerEncoderLayer(8, 2, 8, dropout=0, batch_first=True)
        def forward(self, x): return self.layer(self.patches(x).flatten(2).mT).mean(1)
    class Cached(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.fixed, self.cache = nn.Conv2d(3, 4, 3), torch.ones(4), {}
        def forward(self, x):
            ramp = self.cache.setdefault(4, torch.arange(4, device=x.device))
            return self.layer(x).mean((2, 3)) * ramp * self.fixed
    class Listed(Net):
        def __init__(self):
            super().__init__()
            self.more = [nn.Linear(4, 4)]
    class Tracking(Net):
        def __init__(self, parameter=False):
            super().__init__()
            self.mean = nn.Parameter(torch.zeros(4), False) if parameter else torch.zeros(4)
        def forward(self, x):
            x = super().forward(x)
            if self.training:
                self.mean.data.lerp_(x.detach().mean(0), 0.1)
            return x - self.mean
    class Broken(seqml.Method):
        def loss(self, batch): return self.learner.loss(batch.quer)
    class Flags(seqml.Method):
        def loss(self, batch):
            with torch.backends.cudnn.flags(enabled=False):
                return self.learner.loss(batch)
    class Exact(seqml.Method):
        def setup(self):
            print("set up")
        def loss(self, batch):
            assert batch.support.shape[:2] == (2, 6)
            return self.learner.loss(batch)
        def end_domain(self):
            raise NotImplementedError
    class Elsewhere(seqml.Method):
        def setup(self): open("/only/on/workers")
    class OnCard(seqml.Method):
        def setup(self): torch.ones(1, device="cuda")
    class NoDriver(seqml.Method):
        def setup(self): raise RuntimeError("Found no NVIDIA driver on your system.")  # as a CUDA build does
    class Typo(seqml.Method):
        def end_domian(self): super().end_domian()
    class Turned(seqml.Method):
        def on_domain_end(self): ...
    class Heir(Typo): pass
    class Helped(seqml.Method):
        def _report(self): ...
        def losses(self, batch): return self.learner.loss(batch)
        def step(self): return self.losses(self.sample())
    class Weights(seqml.Learner):
        def initial_weight(self, size, rng): ...
        def logits(self, embedded): ...
"""
MAML = tiny.DOMAINS | {"learner": "maml", "inner_steps": 1}


@pytest.fixture(autouse=True)
def parts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny.own_method(tmp_path, PARTS)


def net(kind, trial=tiny.DOMAINS, **options):
    return tiny.on({"name": "mine:Net", "kind": kind, **options}, trial)


@pytest.mark.filterwarnings("ignore:`torch.jit.trace")
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (net("checkpoint", MAML), "torch.utils.checkpoint would compute a block again"),
        (net("checkpoint", tiny.DOMAINS | {"method": "ucb"}), "torch.utils.checkpoint would"),
        (net("checkpoint", tiny.TASKS), "torch.utils.checkpoint would"),
        (net("checkpoint", norm=True), "torch.utils.checkpoint would"),
        (net("reentrant", MAML), r"torch\.utils\.checkpoint"),
        (net("reentrant", tiny.TASKS), r"torch\.utils\.checkpoint"),
        (net("checkpoint", tiny.DOMAINS | {"method": "lwf"}), "torch.utils.checkpoint would"),
        (net("dropout"), "other features at each pass"),
        (tiny.on("mine:Listed", tiny.DOMAINS), r"more\.0\.weight lies in a plain list"),
        (tiny.on("mine:Listed", tiny.TASKS), r"more\.0\.weight lies in a plain list"),
        (tiny.on("mine:Tracking", tiny.DOMAINS), "changes mean.*Register it as a buffer"),
        (tiny.on({"name": "mine:Tracking", "parameter": True}, tiny.DOMAINS), "Register it as a buffer"),
        (net("tuple"), "gives a tuple in training mode"),
        (net("tuple", tiny.TASKS), "gives a tuple in training mode"),
        (tiny.on("mine:scripted", tiny.DOMAINS), "is TorchScript"),
        (tiny.on("mine:parallel", tiny.DOMAINS), "is in DataParallel"),
        (tiny.DOMAINS | {"method": "mine:Broken"}, r"method: .*mine.py, line \d+: AttributeError: .*quer"),
        (tiny.DOMAINS | {"method": "mine:Typo"}, "nothing uses Typo.end_domian. Did you mean 'end_domain'"),
        (tiny.DOMAINS | {"method": "mine:Heir"}, "Did you mean 'end_domain'"),
        (tiny.DOMAINS | {"method": "mine:Turned"}, "Did you mean 'end_domain'"),
        (tiny.DOMAINS | {"learner": "mine:Weights"}, "Did you mean 'initial_weights'"),
        (MAML | {"method": "anchored-er"}, "maml has none until it has adapted"),
    ],
)
def test_what_would_fail_or_mislead_is_refused_with_its_cause(settings, message):
    with pytest.raises(InputError, match=message):
        tiny.rehearse(settings)


@pytest.mark.parametrize("kind", ["checkpoint", "squeeze", "in place"])
def test_what_makes_no_difference_gives_the_same_trial(kind):
    settings = net(kind, tiny.DOMAINS | {"method": "er"})
    tiny.rehearse(settings)
    ours, plain = tiny.result(settings), tiny.result(settings | {"backbone": "mine:Net"})
    assert (ours.curves, ours.scores) == (plain.curves, plain.scores)


def test_second_order_maml_differentiates_through_attention():
    run = tiny.begin(tiny.on("mine:Attention", MAML | {"inner_lr": 0.5}))
    batch, trunk = run.method.sample(), run.network.trunk
    (gradient,) = run.method.gradients(run.learner.loss(batch), trunk)
    way = tiny.random_like(trunk)
    slope = tiny.slope(lambda weights: run.learner.loss(batch, trunk=weights), trunk.detach(), way)
    tiny.close(gradient @ way, slope, 1e-6)


def test_code_that_needs_the_real_sizes_passes_and_is_not_heard(capsys):
    tiny.rehearse(tiny.DOMAINS | {"method": "mine:Exact"})
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("method", ["mine:Elsewhere", "mine:OnCard", "mine:NoDriver"])
def test_a_file_or_a_card_that_only_the_workers_have_is_no_fault(method):
    assert tiny.rehearse(tiny.DOMAINS | {"method": method}) is None


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("endDomain", "'end_domain'"),
        ("end_task", "'end_domain'"),
        ("after_domain", "'end_domain'"),
        ("start_domain", "'begin_domain' or 'end_domain'"),
        ("compute_loss", "'loss'"),
    ],
)
def test_a_hook_under_another_librarys_name_is_refused(tmp_path, name, meant):
    settings = tiny.own_method(tmp_path, f"class Mine(seqml.Method):\n def {name}(self): ...")
    with pytest.raises(InputError, match=f"Did you mean {meant}"):
        tiny.rehearse(settings)


@pytest.mark.parametrize("method", sorted(BUILT_IN["method"].keys() - {"hat"}))
def test_every_built_in_method_passes_on_a_users_backbone(method):
    assert tiny.rehearse(net("", tiny.applying(tiny.DOMAINS | {"method": method}), norm=True)) is None


def test_a_helper_may_be_named_nearly_as_a_hook():
    assert tiny.result(tiny.DOMAINS | {"method": "mine:Helped"}).status == "done"


@pytest.mark.parametrize("precision", ["fp32", "tf32"])
def test_a_method_may_set_cudnns_flags(precision):
    settings = tiny.DOMAINS | {"precision": precision}
    assert tiny.run_and_resume(settings | {"method": "mine:Flags"}).scores == tiny.result(settings).scores


def test_tensors_that_a_backbone_keeps_are_on_the_trials_device(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "__bool__", lambda self: False)  # The meta device holds no values.
    module = tiny.begin(tiny.on("mine:Cached", tiny.DOMAINS), device="meta").network.module
    assert module.cache[4].is_meta and module.fixed.is_meta
