"""Sweeps on vectors and text, and with `untrained`, from the plan to a loaded model."""

import copy
import json
import shutil

import numpy as np
import pytest

import seqml
import tune
from seqml.runtime.pilot import run_pilot
from tests import tiny
from tests.seqml.backbones.test_text import for_sentences
from tests.tune.sweeps import real

SHAPE = {"ways": 2, "shots": 1, "queries": 2}
DOMAINS = SHAPE | {"protocol": "domains", "domains": ["a[split=3/3/3]", "b[split=3/3/3]"], "eval_tasks": 4}
TASKS = SHAPE | {"dataset": "a[split=3/3/3]", "length": 2, "inner_steps": 1, "eval_length": 1, "eval_runs": 2}
MLP = {"name": "mlp", "widths": [5, 4]}
BRIEF = {"steps": 2, "meta_batch": 1, "lr": 0.05}
VECTORS = {"a": tiny.vectors(0), "b": tiny.vectors(1)}
TEXTS = {"a": tiny.sentences(0), "b": tiny.sentences(1, count=4)}


@pytest.fixture
def sweep(out, runner):
    runner.trial = real
    return lambda trial, data, **more: tune.sweep(
        {"name": "s", "trial": trial, "seeds": 1, **more}, data=data
    )


def accuracy(model, data):
    return 100 * np.mean([model.predict(*episode) == right for *episode, right in model.episodes(data)])


@pytest.mark.parametrize("trial", [DOMAINS | {"method": "anchored-er"}, TASKS], ids=["domains", "tasks"])
@pytest.mark.parametrize("kind", ["vectors", "texts", pytest.param("adapters", marks=pytest.mark.slow)])
def test_the_stored_model_has_the_trials_accuracy(sweep, text_model, tmp_path, trial, kind):
    folder = for_sentences(text_model, tmp_path / "model", {"pooling_mode": "cls"})
    encoder = {"name": "pretrained", "model": str(folder), "lora": 2 if kind == "adapters" else None}
    backbone, data = (MLP, VECTORS) if kind == "vectors" else (encoder, TEXTS)
    (row,) = sweep(trial | BRIEF | {"backbone": backbone}, data).trials.to_dict("records")
    shutil.rmtree(folder)
    model = copy.deepcopy(tune.load_model(row["trial_id"]))
    assert accuracy(model, data) == pytest.approx(row.get("acc.b[split=3/3/3]", row["acc"]))
    assert all(("lora" in name) == x.requires_grad for name, x in model.backbone.named_parameters()) == (
        kind == "adapters"
    )
    inputs = [x for x, _ in data["a"][:2]]
    assert model(inputs).equal(model.embed(inputs))


def test_a_trial_on_vectors_is_rerun_and_notices_other_data(cli, out):
    cli.runner.trial = real
    features, labels = zip(*VECTORS["a"], strict=True)
    file = {"name": "s", "trial": TASKS | BRIEF | {"backbone": "identity"}, "seeds": 1}
    np.savez("a.npz", features=features, labels=labels)
    assert cli("sweep", file).code == 0
    assert "is identical" in cli("rerun", tune.load("s").trials["trial_id"][0]).out
    np.savez("a.npz", features=2 * np.array(features), labels=labels)
    assert "its vectors or its split are not those" in cli("sweep", file).err


def test_untrained_is_one_cell_of_a_search_and_gives_the_backbone_as_it_comes(sweep, out):
    trial = DOMAINS | {"backbone": MLP | {"lora": 2}, "steps": 1, "heads": "none"}
    search = {"trials": 2, "space": {"lr": {"low": 0.01, "high": 0.1}}}
    variants = {"untrained": {"method": "untrained"}, "trained": {"backbone.lora": None}}
    row = sweep(trial, VECTORS, variants=variants, search=search).trials.query("method == 'untrained'")
    assert (len(row), *row["bwt"], *row["cost.compute"]) == (1, 0, 0)
    cell = json.loads((out / "sweeps/s/manifest.json").read_text())["cells"][0]
    assert cell["settings"].keys().isdisjoint(["steps", "lr", "image_size"])
    frozen = DOMAINS | {"backbone": MLP | {"frozen": True}, "steps": 1, "heads": "none"}
    result = seqml.train(frozen, VECTORS, device="cpu")
    model = tune.load_model(*row["trial_id"])
    assert model.embed(np.eye(6)).equal(tiny.model(result.config, result).embed(np.eye(6)))
    assert [result.metrics["acc"]] == [*row["acc"]]


def test_untrained_needs_only_test_classes(sweep, runner):
    trial = DOMAINS | {"domains": ["a[split=0/0/1]"], "backbone": "identity", "method": "untrained"}
    tables = sweep(trial, VECTORS)
    right = []
    for support, _, query, answers in tune.load_model(*tables.trials["trial_id"]).episodes(VECTORS):
        right.append(np.linalg.norm(query[:, None] - support, axis=2).argmin(1) == answers)
    assert [*tables.trials["acc"]] == pytest.approx([100 * np.mean(right)])
    assert tables.curves.empty
    (job,) = runner.jobs
    assert run_pilot(job.config, 0, job.datasets).scores["timing"].complete


ON_VECTORS = DOMAINS | {"backbone": "identity"}


@pytest.mark.parametrize(
    ("trial", "data", "message"),
    [
        (DOMAINS, VECTORS, "backbone: .* holds vectors of size 6, .* Give identity or mlp"),
        (ON_VECTORS, TEXTS, "backbone: .* holds texts, .* Give a pretrained text encoder"),
        (ON_VECTORS, VECTORS | {"b": TEXTS["b"]}, "holds vectors of size 6, and .* holds texts"),
        (ON_VECTORS | {"image_size": 84}, VECTORS, "image_size: is a setting for images"),
        (ON_VECTORS | {"augment": "flip"}, VECTORS, "augment: is a setting for images"),
        (TASKS | {"backbone": "identity", "rotations": True}, VECTORS, "rotations: is a setting for images"),
        (ON_VECTORS | {"unseen": "a[split=0/0/1]"}, VECTORS, "100.0% of its test vectors"),
        (ON_VECTORS | {"method": "untrained", "steps": 1}, VECTORS, "steps: .* not with method untrained"),
    ],
)
def test_what_does_not_fit_is_refused_in_the_plan(sweep, runner, trial, data, message):
    with pytest.raises(seqml.InputError, match=message):
        sweep(trial, data)
    assert not runner.jobs
