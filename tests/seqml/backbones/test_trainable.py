"""`backbone.lora` and `backbone.train`."""

import pytest
import torch
from safetensors.torch import load
from torch import nn

import seqml
from seqml.protocols.resolving import resolve
from tests import tiny

SHORT = tiny.DOMAINS | {"domains": ["a", "b"], "image_size": 6, "steps": 2, "eval_tasks": 2, "lr": 0.05}
MLP = tiny.on({"name": "mlp", "widths": [5, 4]}, SHORT)


class Plain(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Conv2d(3, 4, 3, stride=2), nn.Tanh(), nn.Flatten(), nn.Linear(16, 5))

    def train(self, mode=True):
        """Many leave out the `return`."""
        super().train(mode)


def own_meaning(lora=3, train=False):
    return nn.Sequential(nn.Flatten(), nn.LazyLinear(lora, bias=train))


def trained(result):
    return {name[6:] for name in load(result.weights) if name.startswith("trunk.")} - {"attributes", "held"}


@pytest.mark.slow
def test_adapters_start_as_the_frozen_backbone_and_add_b_a_to_its_weights():
    settings, images = tiny.on(Plain, SHORT), torch.rand(4, 3, 6, 6)
    frozen = tiny.begin(settings | {"backbone.frozen": True}, dtype=torch.float32).network.module
    settings |= {"backbone.lora": 2}
    assert tiny.begin(settings, dtype=torch.float32).network.module(images).equal(frozen(images))
    result = tiny.run_and_resume(settings)
    assert trained(result) == {f"{layer}.lora_{factor}.default.weight" for layer in "03" for factor in "AB"}
    for layer in (0, 3):
        a, b = (load(result.weights)[f"trunk.{layer}.lora_{factor}.default.weight"] for factor in "AB")
        assert len(a) == 2 and b.any()
        frozen[layer].weight += (b.flatten(1) @ a.flatten(1)).view_as(frozen[layer].weight)
    tiny.close(tiny.model(settings, result).backbone(images), frozen(images), 1e-5)


def test_only_the_parameters_that_match_are_trained_and_stored():
    settings = MLP | {"backbone.train": ["4.*", "*.bias"]}
    result, start = tiny.result(settings), tiny.begin(MLP, dtype=torch.float32).network.module
    assert trained(result) == {"1.bias", "4.weight", "4.bias"}
    end = tiny.model(settings, result).backbone
    assert end[1].weight.equal(start[1].weight) and not end[4].weight.equal(start[4].weight)


def test_a_functions_own_arguments_of_those_names_keep_their_meaning():
    module = tiny.begin(tiny.on({"name": own_meaning, "lora": 7, "train": True}, SHORT)).network.module
    assert [x.shape for x in module.parameters() if x.requires_grad] == [(7, 108), (7,)]


def test_they_are_in_an_id_only_when_set():
    assert {"backbone.lora", "backbone.train"}.isdisjoint(resolve(MLP).identifying())
    assert resolve(MLP | {"backbone.train": "4.*"}).identifying()["backbone.train"] == ["4.*"]


@pytest.mark.parametrize(
    ("options", "lr"), [({"lora": 2}, 1e-3), ({"train": "*"}, 1e-5), ({"lora": 2, "train": "*"}, 1e-5)]
)
def test_adapters_alone_keep_the_usual_lr(pretrained, options, lr):
    assert resolve({"backbone": {"name": "pretrained", "model": pretrained, **options}}).lr == lr


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            MLP | {"backbone.train": "weight"},
            r"'weight' matches no whole name of a parameter. It has 1\.weight",
        ),
        (MLP | {"backbone.frozen": True, "backbone.lora": 2}, "backbone.frozen: leaves nothing to train"),
        (tiny.DOMAINS | {"backbone.lora": 2}, "backbone.lora: applies to no trial here"),
        pytest.param(
            tiny.on({"name": "identity", "lora": 2}, SHORT),
            "no nn.Linear or nn.Conv2d",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_what_cannot_be_trained_is_refused(settings, message):
    with pytest.raises(seqml.InputError, match=message):
        tiny.rehearse(settings)
