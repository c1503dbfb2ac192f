"""Trials on a GPU, without the fast paths and with them, against the same trials on a CPU.

A few of each test are also rehearsed on the CPU, and with REHEARSE=all, all of them.
"""

import gc
import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from typing import get_args

import pytest
import torch

from seqml.config.keys import flatten
from seqml.networks.fast.cuda_graph import EAGER_STEPS, GraphedStep
from seqml.plugins.registry import BASES, BUILT_IN
from seqml.protocols.tasks.settings import MetaConfig
from seqml.runtime.checkpoints import Checkpoints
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
    "pretrained": {"name": "pretrained", "model": "ResNet"},
    "module": {"name": "small_net:build", "width": 5, "dropout": 0.0},
    "frozen": tiny.RESNET | {"frozen": True},
}
MLP = {"name": "mlp", "widths": [5, 3]}
STEPS = EAGER_STEPS + 3
# With an odd number of weights, four sequences start at every offset from a 16-byte boundary.
TASKS = tiny.TASKS | {"steps": STEPS, "meta_batch": 4, "eval_runs": 4, "length": 2, "filters": 8}
TASKS |= {"protocol": "tasks", "meta_gradient": "first"}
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
    "tasks-reptile": tiny.inner("sgd", **SEQUENCES, meta_gradient="reptile"),
    "tasks-growing": tiny.inner("sgd", **SEQUENCES | tiny.GROWING),
    "tasks-prototypes": tiny.inner("prototypes", **SEQUENCES),
    "tasks-gemcl": tiny.inner("gemcl", **SEQUENCES | tiny.GROWING),
    "tasks-ridge": tiny.on(tiny.RESNET, tiny.inner("ridge", **SEQUENCES)),
    "protonet-identity": tiny.on("identity", REPLAY | {"image_size": 3}),
    "protonet-mlp": tiny.on(MLP, REPLAY | {"image_size": 3}),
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
VIT = {"name": "pretrained", "model": "ViT", "lora": 2}
BERT = {"name": "pretrained", "model": "BERT"}


def reading(inputs, backbone, settings):
    """The same trial on texts, or on vectors of that size."""
    return {k: v for k, v in tiny.on(backbone, settings).items() if k != "image_size"} | {"inputs": inputs}


PARTS |= {
    "train-resnet12": tiny.on(tiny.RESNET | {"train": "1.*"}, REPLAY),
    "lora-resnet12": tiny.on(tiny.RESNET | {"lora": 2}, REPLAY),
    "lora-vit": tiny.on(VIT | {"train": "*layernorm*"}, REPLAY | {"lr": 1e-3}),
    "tasks-lora-vit": tiny.on(VIT, TASKS | {"inner_steps": 1}),
    "texts-frozen": reading("texts", BERT | {"frozen": True}, REPLAY),
    "texts-lora": reading("texts", BERT | {"lora": 2}, REPLAY),
    # Its heads are wide enough for torch's fused attention, which has no second derivative.
    "tasks-texts-second": reading(
        "texts", BERT | {"lora": 2}, tiny.inner("sgd", **SEQUENCES, meta_gradient="second", meta_batch=1)
    ),
    "vectors": reading(6, MLP, REPLAY),
    "tasks-vectors": reading(6, MLP, TASKS),
    "own-inner": tiny.inner("nearest:Nearest", **SEQUENCES),
    "own-learner": REPLAY | {"learner": "cosine:Cosine"},
    "own-method": REPLAY | {"method": "distil:Distil"},
}
OWN_PROTOCOL = {"own-protocol": {"protocol": "sine:Sine", "steps": STEPS, "width": 5}}
TRIALS = METHODS | PARTS | LARGE | AUGMENTED | OWN_PROTOCOL
GRAPHED = {*METHODS, *LARGE, "tasks-conv", "protonet-conv", "anil-conv"}
SOME = ["tasks-conv", "block-lr-protonet", "er-anil", "hat-shared", "maml-resnet12", "r2d2-frozen"]


def paths(trial):
    """The fast paths change only `protocol: tasks`, and domains on `conv`."""
    settings = TRIALS[trial]
    changed = "dataset" in settings or ("domains" in settings and settings.get("backbone", "conv") == "conv")
    return ["default", "fast"] if changed else ["default"]


def cases(trials, rehearsed):
    """Each trial on its paths. `rehearsed` has such pairs."""
    everything = [(trial, path) for trial in trials for path in paths(trial)]
    rehearsed = everything if os.environ.get("REHEARSE") == "all" else rehearsed
    return pytest.mark.parametrize(
        ("trial", "path", "device"),
        [pytest.param(*case, "cuda", marks=pytest.mark.gpu) for case in everything]
        + [pytest.param(*case, "cpu", marks=pytest.mark.slow) for case in rehearsed],
    )


def saved_model(kind, folder):
    """It has no dropout, since a card draws other numbers than a CPU."""
    tiny.save_text_model(folder) if kind == "BERT" else tiny.save_pretrained(folder, kind)
    config = json.loads((folder / "config.json").read_text())
    config |= {key: 0.0 for key in config if key.endswith("dropout_prob")}
    (folder / "config.json").write_text(json.dumps(config))
    return str(folder)


@pytest.fixture
def settings(trial, tmp_path, examples):
    flat = flatten(TRIALS[trial])
    if "backbone.lora" in flat:
        pytest.importorskip("peft")
    if "backbone.model" in flat:
        pytest.importorskip("transformers")
        flat["backbone.model"] = saved_model(flat["backbone.model"], tmp_path)
    return flat


@pytest.fixture
def events():
    """On the card, in order: each run of a step's Python, each recording of a graph, and each replay."""
    return []


@pytest.fixture
def card(path, device, events, monkeypatch):
    monkeypatch.setenv("SEQML_FAST_GPU", str(int(path == "fast")))
    call = GraphedStep.__call__

    def noting(event, function):
        def noted(*arguments, **options):
            events.append(event)
            return function(*arguments, **options)

        return noted

    @contextmanager
    def using():
        with rehearsal() if device == "cpu" else nullcontext(), monkeypatch.context() as patch:
            patch.setattr(GraphedStep, "__call__", lambda self, step: call(self, noting("python", step)))
            patch.setattr(torch.cuda, "graph", noting("record", torch.cuda.graph))
            patch.setattr(torch.cuda.CUDAGraph, "replay", noting("replay", torch.cuda.CUDAGraph.replay))
            yield device

    return using


def check_replays(events, trial, path):
    """Each stage of training is recorded once after its eager steps, and is then only replayed."""
    if path == "default" or trial not in GRAPHED:
        assert set(events) <= {"python"}
        return
    flat, expected = flatten(TRIALS[trial]), []
    domains = len(flat.get("domains", [flat.get("dataset")]))
    unusual = {"joint": [STEPS * domains], "joint-equal": [STEPS], "fixfirst": [STEPS], "untrained": []}
    for steps in unusual.get(flat.get("method"), [STEPS] * domains):
        expected += ["python"] * EAGER_STEPS + ["record", "python"] + ["replay"] * (steps - EAGER_STEPS)
    assert events == expected


def same_trial(ours, theirs):
    """A step moves a weight by 1e-3. A bias under batch norm, and so its mean, moves by rounding alone."""
    for name, weights in theirs.weights().items():
        tiny.close(ours.weights()[name], weights, 2e-5 if name.endswith(("bias", "mean")) else 1e-7)
    assert ours.scores() == theirs.scores()
    assert ours.log.curves.get("loss", []) == pytest.approx(theirs.log.curves.get("loss", []))
    assert ours.streams.state() == theirs.streams.state()


def test_every_part_is_tried():
    def tried(key):
        return {flatten(settings).get(key) for settings in TRIALS.values()} - {None}

    for kind in BUILT_IN.keys() - {"augment"}:  # One trial has all of those.
        assert tried(kind) >= BUILT_IN[kind].keys()
    for kind in (*BASES, "backbone"):
        assert tried(kind) - BUILT_IN[kind].keys(), f"no trial has a user's own {kind}"
    assert tried("meta_gradient") == {*get_args(MetaConfig.model_fields["meta_gradient"].annotation)}


@cases(
    METHODS | PARTS,
    [(trial, "fast") for trial in ("tasks-conv", "tasks-second", "tasks-gemcl", "protonet-conv")]
    + [("protonet-conv", "default"), ("r2d2-frozen", "default"), ("hidden-boundaries", "fast")],
)
def test_in_double_precision_it_is_the_cpus_trial(settings, card, events, trial, path):
    with card() as device:
        run = tiny.finish(tiny.begin(settings, device=device))
    check_replays(events, trial, path)
    same_trial(run, tiny.finish(tiny.begin(settings)))


@cases([*PARTS, *LARGE, *AUGMENTED, *SOME[1:4]], [("protonet-module", "default")])
def test_in_each_precision_it_gives_the_cpus_losses(settings, card, events, trial, path, subtests):
    losses = tiny.result(settings).curves["loss"]
    for precision, tolerance in {"fp32": 1e-3, "tf32": 2e-2, "bf16": 1e-1}.items():
        events.clear()
        # On a thread, as in a Ray worker.
        with subtests.test(precision), card() as device, ThreadPoolExecutor() as pool:
            result = pool.submit(tiny.result, settings | {"precision": precision}, device=device).result()
            check_replays(events, trial, path)
            assert result.curves["loss"] == pytest.approx(losses, rel=tolerance)
            assert result.provenance["device"] == ("cpu" if device == "cpu" else torch.cuda.get_device_name())


@cases(OWN_PROTOCOL, [])
def test_a_users_protocol_gives_the_cpus_figures_and_resumes_on_either(settings, card):
    def resumed(device):
        return tiny.result(
            settings, device=device, checkpoints=Checkpoints(1e9, print, pytest.fail, saved[2])
        )

    saved, on_cpu = [], tiny.result(settings)
    with card() as device:
        results = [
            tiny.result(settings, device=device, checkpoints=Checkpoints(0, saved.append, pytest.fail))
        ]
        results.append(resumed(device))
        model = tiny.model(settings, results[0], device=device)
    assert next(model.net.parameters()).device.type == device
    for result in (*results, resumed("cpu")):
        assert result.curves["loss"] == pytest.approx(on_cpu.curves["loss"], rel=1e-3)
        assert result.metrics == pytest.approx(on_cpu.metrics, rel=1e-3)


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


@cases([*SOME, "lora-vit", "texts-lora", "vectors"], [("r2d2-frozen", "default")])
def test_a_trained_model_embeds_as_on_a_cpu(settings, card):
    trained = settings, tiny.result(settings), None
    items = tiny.dataset("a", 17).splits["test"].images[:7]
    if "inputs" in settings:
        items = [item for item, _ in (tiny.sentences if settings["inputs"] == "texts" else tiny.vectors)()]
    with card() as device:
        embedded = tiny.model(*trained, device).embed(items)
    tiny.close(embedded, tiny.model(*trained, "cpu").embed(items), 1e-3)


@cases(SOME, [("er-anil", "default")])
def test_a_finished_trial_keeps_no_memory(settings, card):
    gc.collect()  # What earlier tests left would hide as much as it frees.
    held = []
    with card() as device:
        for _ in range(3):
            tiny.result(settings, device=device)
            held.append(torch.cuda.memory_allocated())
    assert held[2] <= held[1]
