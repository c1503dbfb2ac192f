"""With a GPU's rules on the CPU, no layer's kernel is handed weights off a 16-byte boundary."""

import copy

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from seqml import devices
from seqml.networks.fast import layers
from seqml.plugins.registry import BUILT_IN
from tests import tiny
from tests.tiny import DOMAINS, RESNET, TASKS, close

KERNELS = ("convolution", "_norm", "mm", "linalg", "prelu", "attention")
SHORT = {"filters": 5, "steps": 1, "inner_steps": 1}
SEQUENCES = TASKS | SHORT | {"meta_batch": 4, "length": 1, "eval_length": 1}
# Four queries: the gradient of an episode's logits is a view too, which torch makes and cuBLAS accepts.
ONE = DOMAINS | {"filters": 5, "steps": 1, "domains": ["a"], "eval_tasks": 2, "queries": 4}
MODULE = {"name": "small_net:build", "width": 5}


class Addresses(TorchDispatchMode):
    """Notes the libraries' kernels and ours that are called, and those with a misaligned argument."""

    def __init__(self, monkeypatch):
        super().__init__()
        self.called, self.misaligned = set(), set()
        pool = layers._PoolRelu.apply
        monkeypatch.setattr(layers._PoolRelu, "apply", lambda *given: pool(*self.note("pool", given)))

    def note(self, name, given):
        self.called.add(name)
        for place, x in enumerate(tree_leaves(given)):
            if isinstance(x, torch.Tensor) and x.data_ptr() % 16:
                self.misaligned.add((name, place, tuple(x.shape)))
        return given

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        if any(word in function.__name__ for word in KERNELS):
            self.note(function.__name__, arguments)
        return function(*arguments, **options or {})


@pytest.fixture
def addresses(monkeypatch, examples):
    monkeypatch.setenv("SEQML_FAST_GPU", "0")
    monkeypatch.setattr(devices, "HOSTS", set())
    return Addresses(monkeypatch)


def check(addresses, settings):
    run = tiny.begin(settings, dtype=torch.float32)
    for buffer in run.network.backbone.module.buffers() if settings["backbone"] != "conv" else ():
        buffer.data = buffer.clone()  # As a move to a GPU does to those that lie in a model's file.
    with addresses:
        tiny.finish(run)
    assert not addresses.misaligned
    assert addresses.called >= {"convolution.default", "convolution_backward.default"}


@pytest.mark.parametrize("backbone", ["conv", RESNET, MODULE], ids=str)
def test_several_sequences(backbone, addresses):
    check(addresses, tiny.on(backbone, SEQUENCES))


@pytest.mark.parametrize(
    "settings",
    [SEQUENCES | {"meta_gradient": "second"}, tiny.inner("gemcl", filters=5, steps=1, **tiny.GROWING)],
    ids=["second order", "gemcl"],
)
def test_inner_learners(settings, addresses):
    check(addresses, tiny.on("conv", settings | {"meta_batch": 1, "eval_runs": 1, "queries": 4}))


@pytest.mark.parametrize("backbone", ["conv", RESNET, MODULE], ids=str)
@pytest.mark.parametrize("learner", BUILT_IN["learner"])
def test_every_learner(learner, backbone, addresses):
    inner = {"inner_steps": 1} if learner in ("anil", "maml") else {}
    check(addresses, tiny.on(backbone, ONE | inner | {"learner": learner, "trunk_norm": "shared_bn"}))


def test_a_pretrained_backbone(pretrained, addresses):
    check(addresses, tiny.on({"name": "pretrained", "model": str(pretrained)}, ONE))


@pytest.mark.parametrize("backbone", ["conv", RESNET], ids=str)
@pytest.mark.parametrize("method", [{"name": "ucb", "samples": 1}, "distil:Distil"], ids=["ucb", "snapshot"])
def test_vectors_that_stand_in_for_the_trunk(method, backbone, addresses):
    settings = ONE | {"domains": ["a", "b"], "method": method, "trunk_norm": "shared_bn"}
    check(addresses, tiny.on(backbone, settings))


def test_a_resumed_trials_weights_lie_in_memory_of_torchs_own():
    """NumPy's is aligned otherwise, by which BLAS may choose other kernels, and it cannot be resized."""
    run = tiny.begin(ONE)
    for weights in run.resume(run.checkpoint()).network.trained():
        assert weights.untyped_storage().resizable() and weights.data_ptr() % 64 == 0


def test_the_watch_sees_a_view_that_is_not_copied(addresses, monkeypatch):
    monkeypatch.setattr(devices, "HOSTS", {"cpu"})
    with addresses:
        tiny.begin(SEQUENCES, dtype=torch.float32).advance()
    assert ("native_batch_norm.default", 1, (5,)) in addresses.misaligned


@pytest.mark.parametrize("backbone", ["conv", RESNET], ids=str)
def test_a_module_that_is_called_itself_trains_as_on_a_cpu(backbone, addresses, monkeypatch):
    def train():
        run = tiny.begin(tiny.on(backbone, ONE | {"trunk_norm": "shared_bn", "method": "distil:Distil"}))
        network = run.network
        module, images = network.module, tiny.random_like(torch.empty(4, 3, 17, 17))
        (gradient,) = network.backbone.gradients(module(images).square().sum(), (network.trunk,))
        assert all(w.untyped_storage() is network.trunk.untyped_storage() for w in module.parameters())
        run.method.kept = copy.deepcopy(module)
        saved = run.resume(run.checkpoint()).method.kept
        return gradient, *network.tensors().values(), saved(images)

    with addresses:
        copied = train()
    assert not addresses.misaligned
    monkeypatch.setattr(devices, "HOSTS", {"cpu"})
    for ours, theirs in zip(copied, train(), strict=True):
        close(ours, theirs)


@pytest.mark.parametrize("settings", [SEQUENCES, ONE | {"learner": "anil"}], ids=["tasks", "domains"])
def test_a_trained_model(settings, addresses):
    model = tiny.model(settings, tiny.result(settings))
    images = tiny.dataset("a", 17).splits["test"].images
    with addresses:
        model.embed(images[:3])
        model.predict(images[:3], [0, 1, 2], images[3:6])
    assert addresses.called
    assert not addresses.misaligned
