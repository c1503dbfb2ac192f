"""What a sequence costs, which figures it has, and which settings the plan refuses."""

from dataclasses import replace

import pytest
import torch
from torch.overrides import TorchFunctionMode

from seqml.errors import Diverged, InputError
from seqml.networks.conv import ConvTrunk
from seqml.protocols.resolving import resolve
from seqml.runtime.identity import trial_id
from seqml.runtime.trial import start
from tests import tiny
from tests.tiny import GROWING, TASKS, inner

HEAD = {"name": "sgd", "adapt": "head"}
BACKBONE, LINEAR = 204, 3 * 17
"""The weights of the tiny network's two parts."""


@pytest.mark.parametrize("labels", [{}, GROWING], ids=["shared", "growing"])
def test_score_every_leaves_gaps_and_changes_no_figure_that_stays(labels):
    settings = inner("prototypes", **labels) | {"steps": 1, "ways": 2 - bool(labels), "eval_length": 5}
    whole, sparse = tiny.result(settings), tiny.result(settings | {"score_every": 3})
    for prefix in ("", "val_"):
        assert sparse.scores[f"{prefix}matrix"] == [
            row if t in (2, 4) else [None] * t + row[-1:]
            for t, row in enumerate(whole.scores[f"{prefix}matrix"])
        ]
        assert [x is None for x in sparse.scores[f"{prefix}mean_curve"]] == [False, True, False, True, False]
    kept = {name: value for name, value in whole.metrics.items() if "tau" not in name}
    assert (kept == whole.metrics) == bool(labels)
    assert sparse.metrics == kept | {"forgetting": None, "val_forgetting": None}
    assert ("tau" in resolve(settings).metrics()) == (not labels)
    assert resolve(settings | {"score_every": 3}).metrics().keys() == {
        "acc",
        "learning_acc",
        "worst_acc",
        "bwt",
    }


def test_a_validation_sequence_ends_with_its_classes():
    config = resolve(inner("prototypes", **GROWING) | {"steps": 1, "eval_length": 5})
    small, large = tiny.dataset("grey", 9), tiny.dataset("grey", 9, 10)
    data = {"grey": replace(large, splits=large.splits | {"val": small.splits["val"]})}
    scores = tiny.finish(tiny.Running(start(config.fitted(data), 0, data))).scores()
    assert (len(scores["matrix"]), len(scores["val_matrix"])) == (5, 3)


@pytest.mark.parametrize("learner", [HEAD, "gemcl"], ids=str)
@pytest.mark.parametrize("labels", [{}, GROWING], ids=["shared", "growing"])
def test_a_backbone_that_stays_embeds_each_image_once(learner, labels, monkeypatch):
    run, embedded, layers = tiny.begin(inner(learner, eval_runs=3, **labels)), [], ConvTrunk._layers

    def noted(self, images, *others):
        embedded.extend(image.numpy().tobytes() for image in images[0])
        return layers(self, images, *others)

    monkeypatch.setattr(ConvTrunk, "_layers", noted)
    config = run.config
    task = config.ways * (config.shots + config.queries)
    run.step()
    assert len(embedded) == config.meta_batch * config.length * task
    embedded.clear()
    for number in range(3):
        run.evaluate(("test", number))
    # Under shared labels an image's embedding depends on its set, so runs cannot share it.
    assert len(embedded) == (len({*embedded}) if labels else 3 * config.eval_length * task)


class Sizes(TorchFunctionMode):
    """Notes the shape of each real tensor that is made."""

    def __init__(self):
        super().__init__()
        self.shapes = set()

    def __torch_function__(self, function, types, arguments=(), options=None):
        out = function(*arguments, **options or {})
        if isinstance(out, torch.Tensor) and out.is_floating_point():
            self.shapes.add(out.shape)
        return out


@pytest.mark.parametrize("learner", [HEAD, "prototypes", "gemcl", "ridge"], ids=str)
def test_no_tensor_but_the_counts_grows_with_the_square_of_the_length(learner, monkeypatch):
    monkeypatch.setattr("seqml.protocols.tasks.sequences.QUERIES_AT_ONCE", 28)
    data = {"grey": tiny.dataset("grey", 4, 40)}

    def largest(length):
        shape = {"ways": 1, "shots": 1, "queries": 7, "image_size": 4, "filters": 1}
        config = resolve(inner(learner, **GROWING | shape | {"eval_length": length, "score_every": length}))
        protocol = start(config, 0, data)
        protocol.evaluate(("test", 1))  # It embeds in batches of one size.
        with Sizes() as sizes:
            protocol.evaluate(("test", 1))
        return max(shape.numel() for shape in sizes.shapes - {(length, length)})

    assert 28 * 20 <= largest(40) / 2 <= largest(20)


@pytest.mark.parametrize(
    ("settings", "numbers"),
    [
        (TASKS, BACKBONE + LINEAR),
        (TASKS | {"inner.ewc": 1}, 2 * (BACKBONE + LINEAR)),
        (TASKS | {"inner.replay": 5, "inner.rates": "learned"}, BACKBONE + LINEAR + 5 * (81 + 1)),
        (inner(HEAD | {"replay": 5}), LINEAR + 5 * (16 + 1)),
        (inner(HEAD, **GROWING), 6 * 17),
        (inner("prototypes"), 4 * 3 * (16 + 2)),
        (inner("gemcl", **GROWING), 6 * (2 * 16 + 2)),
        (inner("ridge"), 16 * 16 + 3 * 16),
    ],
)
def test_the_cost_of_the_state_is_its_numbers(settings, numbers):
    assert tiny.result(settings | {"steps": 1, "eval_runs": 1}).metrics["cost.state"] == numbers


@pytest.mark.parametrize("learner", [HEAD, "prototypes", "gemcl", "ridge"], ids=str)
def test_weights_that_are_not_finite_diverge_in_scoring(learner):
    run = tiny.begin(inner(learner))
    run.phi.fill_(torch.nan)
    with pytest.raises(Diverged, match="no longer finite"):
        run.evaluate(("test", 0))


def test_rotations_of_train_turn_that_split_alone():
    runs = [tiny.begin(TASKS | {"rotations": rotations}) for rotations in (False, "train", True)]
    assert [[sampler.class_count for sampler in run.samplers.values()] for run in runs] == [
        [7, 7, 7],
        [28, 7, 7],
        [28, 28, 28],
    ]
    assert len({trial_id(run.config, 0, tiny.data_for(run.config)) for run in runs}) == 3
    samplers = tiny.domains(domains=["omniglot", "a"], rotations="train").samplers
    assert {(part, n) for part in samplers for n in (0, 1) if samplers[part][n].rotate} == {("train", 0)}
    plan(TASKS | GROWING | {"rotations": "train", "length": 14})


def plan(settings):
    config = resolve(settings)
    config.fitted(tiny.data_for(config))
    tiny.rehearse(settings)


REPTILE = {"meta_gradient": "reptile"}
FROZEN = tiny.RESNET | {"frozen": True}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (inner("protos"), "inner: unknown inner.* Did you mean 'prototypes'"),
        (TASKS | {"eval_ways": 1}, "eval_ways: "),
        (inner("ridge", eval_ways=1), "eval_ways: should be 2 or more. Tasks of one class need"),
        (TASKS | GROWING | {"ways": 1, "length": 1}, "length: a sequence of one class"),
        (TASKS | REPTILE | {"inner.adapt": "head"}, "meta_gradient: reptile meta-learns only what"),
        (TASKS | REPTILE | {"inner.rates": "learned"}, "meta_gradient: reptile meta-learns only what"),
        (inner("nearest:Nearest", **REPTILE), "meta_gradient: reptile meta-learns only what"),
        (TASKS | REPTILE | {"objective": "final"}, "objective: applies to no trial.*but for .*reptile"),
        (inner("ridge", meta_gradient="second"), "meta_gradient: applies to no trial.*inner sgd or your own"),
        (inner("gemcl", eval_lr_scale=2), "eval_lr_scale: applies to no trial.*inner sgd"),
        (inner("prototypes", inner_lr=0.1), "inner_lr: applies to no trial.*inner sgd"),
        (TASKS | {"inner.alpha": 1}, "inner.alpha: applies to no trial.*inner gemcl"),
        (TASKS | {"ewc": 1}, "Did you mean 'inner.ewc'"),
        (TASKS | {"inner.replay": -1}, "inner.replay: should be greater than or equal to 0"),
        (
            TASKS | GROWING | {"disjoint_classes": True},
            "disjoint_classes: applies to no trial.*labels shared",
        ),
        (tiny.DOMAINS | {"inner": "ridge"}, "inner: applies to no trial.*protocol tasks"),
        (TASKS | {"inner.batch": 1}, "inner.batch: one image is no batch for batch norm"),
        (TASKS | GROWING | {"length": 4}, "`labels: growing` needs 8 classes for length 4 .* train split"),
        (
            TASKS | GROWING | {"eval_length": 4, "rotations": "train"},
            "needs 8 classes for eval_length 4 .* test split of grey has only 7. `rotations: true`",
        ),
        (TASKS | {"rotations": "test"}, "rotations: should be"),
        (tiny.on("oml", TASKS), "image_size: 9 is too small for oml, which needs 43"),
        (tiny.on(FROZEN, inner("mine:Adapts")), "inner: mine:Adapts adapts the backbone, which is frozen"),
        (
            inner("mine:Narrow"),
            r"predict\(\) should give \(\d+, \d\): \(inputs, labels so far\); got \(\d+, 1\)",
        ),
        (inner("mine:OtherWeights"), "to embed with other weights, set adapts_backbone = True"),
        (inner("mine:Unfinished"), "predict"),
        (tiny.on("mine:batchwise", TASKS | GROWING), "depends on its batch.*`labels: shared`"),
    ],
)
def test_the_plan_refuses_what_makes_no_sense(settings, message, tmp_path, monkeypatch, examples):
    monkeypatch.chdir(tmp_path)
    tiny.own_method(tmp_path, MISTAKES)
    with pytest.raises(InputError, match=message):
        plan(settings)


MISTAKES = """
    class Unfinished(seqml.InnerLearner):
        def start(self): return None
        def learn(self, state, inputs, labels): return state
    class Narrow(Unfinished):
        def predict(self, state, inputs): return self.embed(inputs)[:, :1]
    class Adapts(Narrow):
        adapts_backbone = True
    class OtherWeights(Unfinished):
        def predict(self, state, inputs): return self.embed(inputs, self.backbone_weights)
    def batchwise():
        nn = torch.nn
        return nn.Sequential(nn.Conv2d(3, 2, 3), nn.BatchNorm2d(2, track_running_stats=False), nn.Flatten())
"""
