"""Trials on a GPU, without the fast paths and with them, against the same trials on a CPU.

A few of each test are also rehearsed on the CPU, and with REHEARSE=all, all of them.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext

import pytest
import torch

from seqml.config.keys import flatten
from seqml.networks.fast import cuda_graph
from seqml.plugins.registry import BUILT_IN
from tests import tiny
from tests.seqml.fast.rehearsal import rehearsal

OPTIONS = {"ewc": {"fisher_tasks": 2}, "ucb": {"samples": 2}, "mer": {"rounds": 2}, "hat": {"period": 5}}
NETWORKS = {
    "protonet": {},
    "anil": {"learner": "anil"},
    "shared": {"trunk_norm": "shared_bn", "heads": "shared"},
}
BACKBONES = {
    "conv": "conv",
    "resnet12": tiny.RESNET,
    "pretrained": {"name": "pretrained"},
    "module": {"name": "small_net:build", "width": 5, "dropout": 0.0},
    "frozen": tiny.RESNET | {"frozen": True},
}
STEPS = cuda_graph.EAGER_STEPS + 3
# With an odd number of weights, four sequences start at every offset from a 16-byte boundary.
TASKS = tiny.TASKS | {"steps": STEPS, "meta_batch": 4, "eval_runs": 4, "length": 2, "filters": 8}
DOMAINS = tiny.DOMAINS | {"steps": STEPS}
REPLAY = DOMAINS | {"domains": ["a", "grey"], "method": {"name": "er", "replay_tasks": 1}, "filters": 5}

METHODS = {
    f"{method}-{name}": tiny.applying(
        DOMAINS | network | {"method": {"name": method, **OPTIONS.get(method, {})}}
    )
    for method in BUILT_IN["method"]
    for name, network in NETWORKS.items()
}
PARTS = {f"tasks-{name}": tiny.on(backbone, TASKS) for name, backbone in BACKBONES.items()} | {
    f"{learner}-{name}": tiny.on(
        backbone, REPLAY | {"learner": learner} | ({"inner_steps": 1} if learner == "maml" else {})
    )
    for learner in BUILT_IN["learner"]
    for name, backbone in BACKBONES.items()
}
# The papers' network, for the kernels that cuDNN picks at that size. At the usual `lr`, Adam turns a
# rounding error in its convolutions into 0.5% of the loss within these steps.
PAPERS = {"filters": 64, "ways": 5, "image_size": 28, "depth": 4, "inner_lr": 0.01}
LARGE = {"tasks-wide": TASKS | PAPERS | {"lr": 1e-7, "eval_length": 1}}
AUGMENTED = {"augmented": REPLAY | {"augment": list(BUILT_IN["augment"])}}
SEQUENCES = {"steps": STEPS, "length": 2, "eval_length": 3, "filters": 5}
EVERY_OPTION = {"name": "sgd", "rates": "learned", "batch": 3, "ewc": 1, "replay": 3}
PARTS |= {
    "tasks-second": tiny.inner(EVERY_OPTION, **SEQUENCES, meta_gradient="second", meta_batch=1),
    "tasks-gemcl": tiny.inner("gemcl", **SEQUENCES | tiny.GROWING),
    "tasks-ridge": tiny.on(tiny.RESNET, tiny.inner("ridge", **SEQUENCES)),
    "protonet-identity": tiny.on("identity", REPLAY | {"image_size": 3}),
    "protonet-mlp": tiny.on({"name": "mlp", "widths": [5, 3]}, REPLAY | {"image_size": 3}),
    "tasks-oml": tiny.on({"name": "oml", "width": 5}, TASKS | {"image_size": 43, "inner.adapt": "head"}),
}
RESERVOIR = REPLAY | {
    "method": {"name": "der", "memory_size": 3, "replay_tasks": 1},
    "domain_steps": {"a": 6},
}
PARTS |= {
    "hidden-boundaries": RESERVOIR
    | {"boundaries": "hidden", "bn_eval": "support", "trunk_norm": "shared_bn"},
    "routed": RESERVOIR | {"test_domain": "hidden"},
}
TRIALS = METHODS | PARTS | LARGE | AUGMENTED
SOME = ["tasks-conv", "block-lr-protonet", "er-anil", "hat-shared", "maml-resnet12", "r2d2-frozen"]


def cases(trials, rehearsed):
    """Each trial on either path. `rehearsed` has such pairs."""
    everything = [(trial, path) for trial in trials for path in ("default", "fast")]
    rehearsed = everything if os.environ.get("REHEARSE") == "all" else rehearsed
    return pytest.mark.parametrize(
        ("trial", "path", "device"),
        [pytest.param(*case, "cuda", marks=pytest.mark.gpu) for case in everything]
        + [pytest.param(*case, "cpu", marks=pytest.mark.slow) for case in rehearsed],
    )


@pytest.fixture
def settings(trial, request, examples):
    if TRIALS[trial].get("backbone") != BACKBONES["pretrained"]:
        return TRIALS[trial]
    pytest.importorskip("transformers")
    model = str(request.getfixturevalue("pretrained"))
    return TRIALS[trial] | {"backbone": {"name": "pretrained", "model": model}}


@pytest.fixture
def card(path, device, monkeypatch):
    monkeypatch.setenv("SEQML_FAST_GPU", str(int(path == "fast")))

    @contextmanager
    def using():
        with rehearsal() if device == "cpu" else nullcontext():
            yield device

    return using


def same_trial(ours, theirs):
    """A step moves a weight by 1e-3. A bias under batch norm, and so its mean, moves by rounding alone."""
    for name, weights in theirs.weights().items():
        tiny.close(ours.weights()[name], weights, 2e-5 if name.endswith(("bias", "mean")) else 1e-7)
    assert ours.scores() == theirs.scores()
    assert ours.log.curves.get("loss", []) == pytest.approx(theirs.log.curves.get("loss", []))
    assert ours.streams.state() == theirs.streams.state()


def test_every_backbone_is_tried():
    assert {flatten(trial).get("backbone") for trial in PARTS.values()} >= BUILT_IN["backbone"].keys()


@cases(
    METHODS | PARTS,
    [(trial, "fast") for trial in ("tasks-conv", "tasks-second", "tasks-gemcl", "protonet-conv")]
    + [("r2d2-frozen", "default"), ("hidden-boundaries", "fast")],
)
def test_in_double_precision_it_is_the_cpus_trial(settings, card):
    with card() as device:
        run = tiny.finish(tiny.begin(settings, device=device))
    same_trial(run, tiny.finish(tiny.begin(settings)))


@cases([*PARTS, *LARGE, *AUGMENTED, *SOME[1:4]], [("protonet-module", "default")])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("tf32", 2e-2), ("bf16", 1e-1)])
def test_in_each_precision_it_gives_the_cpus_losses(settings, card, precision, tolerance):
    # On a thread, as in a Ray worker.
    with card() as device, ThreadPoolExecutor() as pool:
        result = pool.submit(tiny.result, settings | {"precision": precision}, device=device).result()
    assert result.curves["loss"] == pytest.approx(tiny.result(settings).curves["loss"], rel=tolerance)
    assert result.provenance["device"] == ("cpu" if device == "cpu" else torch.cuda.get_device_name())


@cases(dict.fromkeys([*PARTS, *SOME]), [("protonet-conv", "fast")])
def test_a_checkpoint_resumes_on_the_card_and_on_a_cpu(settings, card):
    def resumed(saved, device):
        return tiny.finish(tiny.begin(settings, device=device).resume(saved))

    with card() as device:
        unbroken = tiny.begin(settings, device=device)
        for _ in range(2 * STEPS if "domains" in settings else STEPS - 1):
            unbroken.advance()
        in_training = unbroken.checkpoint()
        while not unbroken.measured.get(unbroken.run.stages[-1].name):
            next(unbroken.work)
        in_evaluation = unbroken.checkpoint()
        for saved in (in_training, in_evaluation):
            same_trial(resumed(saved, device), tiny.finish(unbroken))
    for saved in (in_training, in_evaluation):
        same_trial(resumed(saved, "cpu"), unbroken)


def test_a_trial_on_a_card_can_save_the_scores_that_it_keeps_on_the_host():
    run = tiny.finish(tiny.begin(tiny.TASKS))
    scores, run.protocol.device = run.scores(), torch.device("meta")
    assert run.resume(run.checkpoint()).scores() == scores


@cases(SOME, [("r2d2-frozen", "fast")])
def test_a_trained_model_embeds_as_on_a_cpu(settings, card):
    trained = settings, tiny.result(settings), None
    images = tiny.dataset("a", 17).splits["test"].images[:7]
    with card() as device:
        embedded = tiny.model(*trained, device).embed(images)
    tiny.close(embedded, tiny.model(*trained, "cpu").embed(images), 1e-3)


@cases(SOME, [])
def test_a_finished_trial_keeps_no_memory(settings, card):
    held = []
    with card() as device:
        for _ in range(3):
            tiny.result(settings, device=device)
            held.append(torch.cuda.memory_allocated())
    assert held[2] <= held[1]
