"""What a user's method may ask for and keep: logits, snapshots, modules, optimisers and its own figures."""

import pytest
import torch
from safetensors.torch import load

from seqml.errors import InputError
from seqml.runtime.checkpoints import Checkpoints
from tests import tiny
from tests.tiny import close


@pytest.fixture
def own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda text: tiny.own_method(tmp_path, text)


@pytest.mark.parametrize("learner", ["protonet", "anil", "maml", "r2d2"])
def test_the_loss_is_that_of_the_logits(learner):
    run = tiny.domains(learner=learner)
    method, batch = run.method, run.method.sample()
    close(run.learner.cross_entropy(method.logits(batch)), run.learner.loss(batch))
    assert method.embeddings(batch).query.shape == (2, 9, run.network.size)
    if learner != "maml":
        close(run.learner.logits(method.embeddings(batch)), method.logits(batch))


@pytest.mark.parametrize(
    "network", [tiny.DOMAINS | {"trunk_norm": "shared_bn"}, tiny.on(tiny.RESNET, tiny.DOMAINS)]
)
def test_a_snapshot_answers_as_scoring_did_then(network):
    run = tiny.reach(tiny.begin(network), 0, 3)
    teacher, batch, scorer = run.method.snapshot(), run.method.sample(domain=1), run.learner.scorer()
    then = scorer.head_logits(*scorer.through_head(batch, 0, False))
    tiny.finish(run)
    assert teacher.logits(batch).equal(then) and not teacher.logits(batch).requires_grad
    assert not run.method.snapshot().logits(batch, domain=0).equal(then)


def test_another_domains_head_keeps_its_statistics():
    run = tiny.reach(tiny.domains(), 1)
    before = run.network.head_stats.clone()
    run.method.logits(run.method.sample(), domain=0)
    assert run.network.head_stats.equal(before)
    run.method.logits(run.method.sample())
    assert [now.equal(then) for now, then in zip(run.network.head_stats, before, strict=True)] == [
        True,
        False,
        True,
    ]


KEEPER = """
    import copy
    from torch import nn
    class Projector(nn.Module):
        def __init__(self, size):
            super().__init__()
            self.layers = nn.Sequential(nn.Linear(size, 4), nn.BatchNorm1d(4), nn.Dropout(0.3))
            self.act = torch.nn.functional.gelu
        def forward(self, x): return self.act(self.layers(x))
    class Mine(seqml.Method):
        def setup(self):
            self.projectors, self.old, self.live = nn.ModuleList(), None, self.network.module
        def begin_domain(self):
            self.projectors.append(Projector(self.network.size))
            weights = [*self.live.parameters(), self.head, *self.projectors.parameters()]
            self.adam = torch.optim.AdamW(weights, 0.01)
            self.steps_down = torch.optim.lr_scheduler.MultiStepLR(self.adam, [2])
        def step(self):
            batch = self.sample()
            embedded = self.embeddings(batch)
            loss = self.learner.cross_entropy(self.learner.logits(embedded))
            loss = loss + sum(each(embedded.query[0]).mean() for each in self.projectors)
            if self.old:
                loss = loss + (self.old(batch.query[0]) - self.live(batch.query[0])).square().mean()
            self.adam.zero_grad()
            loss.backward()
            self.adam.step()
            self.steps_down.step()
            return loss
        def end_domain(self):
            self.old = copy.deepcopy(self.network.module).requires_grad_(False)
            self.saved = copy.deepcopy(self.live.state_dict())
"""


@pytest.mark.filterwarnings("ignore:Seems like `optimizer.step")
@pytest.mark.parametrize("backbone", ["conv", tiny.RESNET], ids=["conv", "resnet12"])
@pytest.mark.slow
def test_modules_and_optimisers_resume_from_every_checkpoint(own, backbone):
    settings, saved = tiny.on(backbone, own(KEEPER) | {"domains": ["a", "b"]}), []
    whole = tiny.result(settings, checkpoints=Checkpoints(0, saved.append, pytest.fail))
    for last in saved[1::2]:
        again = tiny.result(settings, checkpoints=Checkpoints(1e9, [].append, pytest.fail, last))
        assert (again.weights, again.curves) == (whole.weights, whole.curves)
    weights, start = load(whole.weights), tiny.begin(settings, dtype=torch.float32).weights()
    assert "method.projectors.1.layers.0.weight" in weights
    kernel = next(iter(start))
    assert not weights[kernel].equal(start[kernel])


def test_a_memory_that_was_not_asked_for_is_an_error(own):
    text = """
        class Mine(seqml.Method):
            def loss(self, batch):
                return self.learner.loss(self.memory.of_domain(0, 1) if self.domain else batch)
    """
    with pytest.raises(InputError, match=r"uses self\.memory, and has none.*seqml\.MemoryOptions"):
        tiny.result(own(text))


def test_final_figures_get_free_names_and_plain_values(own):
    text = """
        class Mine(seqml.Method):
            def setup(self): self.metrics = self.snapshot = self.schedule = self.logits = "its own use"
            def metrics(self):
                return {"drift": torch.tensor(0.5), "acc": 1, "lr": np.float32(2), "a b": float("nan")}
        class Wrong(seqml.Method):
            def metrics(self): return {"drift": [1, 2]}
    """
    settings = own(text)
    metrics, plain = tiny.result(settings).metrics, tiny.result(tiny.DOMAINS).metrics
    assert metrics == plain | {"drift": 0.5, "own_acc": 1, "own_lr": 2, "a_b": None}
    with pytest.raises(InputError, match=r"metrics\(\)\['drift'\] should be one number"):
        tiny.result(settings | {"method": "mine:Wrong"})
