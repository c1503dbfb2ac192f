"""`tune.load_model`, and the store's copies of what a trial was supplied with."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import tune
from seqml import InputError
from tests import tiny
from tests.tune.sweeps import ANY_INNER, DOMAINS, real, rewrite, scripted, sweep_of


@pytest.fixture
def train(runner, out):
    def train(trial=DOMAINS, **sections):
        runner.trial = real
        return tune.sweep(sweep_of(trial, **sections)).trials

    return train


def accuracy(model):
    return 100 * np.mean([model.predict(*episode) == right for *episode, right in model.episodes()])


def test_a_model_takes_images_and_labels_as_users_hold_them(train, tmp_path):
    [trial] = train().itertuples()
    model = tune.load_model(trial.trial_id[:6])
    assert isinstance(model, torch.nn.Module) and model.domain == 1
    support, labels, query, _ = next(model.episodes())
    expected, names = model.predict(support, labels, query), np.array([*"edcba"])
    Image.fromarray(query[0]).save(tmp_path / "first.png")
    pictures = [tmp_path / "first.png", *(Image.fromarray(x).convert("RGBA") for x in query[1:])]
    assert model.predict(support[::-1], [*names[labels][::-1]], pictures).tolist() == names[expected].tolist()
    assert {*model.predict(np.tile(support[:2], (3, 2, 3, 1)), torch.tensor([7, 9] * 3), query[..., 0])} <= {
        7,
        9,
    }
    embedded = model.embed(query)
    tiny.close(model(torch.from_numpy(query).movedim(3, 1) / 255), embedded, 1e-6)
    tiny.close(model.double().embed(query[:1]), embedded[:1], 1e-5)
    first = [tune.load_model(trial.trial_id, domain=own).embed(query) for own in (0, -2, "synthetic-shapes")]
    assert first[0].equal(first[1]) and first[0].equal(first[2]) and not first[0].equal(embedded)
    for call, message in {
        lambda: model.embed(query / 255): "should be uint8",
        lambda: model.embed(query.transpose(0, 3, 1, 2)): r"image 0 is uint8, \(3, 8, 8\)",
        lambda: model.embed(query[0]): "should be uint8, .N, H, W, 3.",
        lambda: model.embed(["absent.png"]): "Cannot read absent.png",
        lambda: model.predict(support, [0, 0, 1, 1], query): "5 support images need a label each",
        lambda: tune.load_model(trial.trial_id, domain="cub"): "domain: should be one of synthetic-shapes",
        lambda: tune.load_model("ffff"): "no result of a trial ffff",
    }.items():
        with pytest.raises(InputError, match=message):
            call()


def test_a_trial_without_weights_has_no_model(runner, out):
    runner.trial = lambda job: scripted(job, status="diverged" if job.seed else "done")
    done, diverged = tune.sweep(sweep_of(seeds=2)).trials.trial_id
    (out / "trials" / done / "weights.safetensors").unlink()
    for trial_id, message in ((done, "has no weights"), (diverged, "has diverged")):
        with pytest.raises(InputError, match=message):
            tune.load_model(trial_id)


def test_a_pretrained_model_is_stored_once_and_outlives_its_folder(train, cli, out, pretrained):
    shutil.copytree(pretrained, "model")
    backbone = {"name": "pretrained", "model": "model", "frozen": True}
    trials = train(
        tiny.on(backbone, DOMAINS | {"domains": "synthetic-shapes"}), grid={"method": ["ewc", "er"]}
    )
    shutil.rmtree("model")
    assert len(list(out.glob("files/*/model.safetensors"))) == 1
    assert [accuracy(tune.load_model(each)) for each in trials.trial_id] == pytest.approx(trials.acc.tolist())
    assert "is identical" in cli("rerun", trials.trial_id[0]).out


def test_a_pretrained_model_of_revision_1_gets_its_images_unresized(train, out, pretrained):
    backbone = {"name": "pretrained", "model": str(pretrained), "frozen": True}
    [trial_id] = train(tiny.on(backbone, DOMAINS | {"domains": "synthetic-shapes"})).trial_id
    rewrite(
        out, trial_id, lambda record: record["provenance"]["revisions"].update({"backbone pretrained": 1})
    )
    model, sides = tune.load_model(trial_id), []
    model.backbone.model.embedder.register_forward_pre_hook(lambda _, given: sides.append(given[0].shape[3]))
    model(torch.rand(1, 3, 11, 11))
    assert sides == [11]


def test_own_code_runs_only_from_where_its_owner_says(train, out):
    for name in ("cosine", "distil"):
        shutil.copy(Path(__file__).parents[3] / "examples" / f"{name}.py", ".")
    [trial] = train(DOMAINS | {"learner": "cosine:Cosine", "method": "distil:Distil"}).itertuples()
    Path("distil.py").unlink()
    expected = accuracy(tune.load_model(trial.trial_id))
    [copy] = out.glob("methods/*")
    Path("cosine.py").write_text("raise SystemExit")
    with pytest.raises(InputError, match=f"has been edited since .* method_dir='{copy}'"):
        tune.load_model(trial.trial_id)
    Path("cosine.py").unlink()
    with pytest.raises(InputError, match=f"(?s)there is no cosine.py.* method_dir='{copy}'"):
        tune.load_model(trial.trial_id)
    assert accuracy(tune.load_model(trial.trial_id, method_dir=copy)) == expected


def test_an_inner_learner_is_stored_and_loaded_as_a_learner_is(train, out):
    shutil.copy(Path(__file__).parents[3] / "examples" / "nearest.py", ".")
    [trial] = train(ANY_INNER | {"inner": "nearest:Nearest", "labels": "growing", "ways": 2}).itertuples()
    [copy] = out.glob("methods/*")
    Path("nearest.py").write_text("raise SystemExit")
    with pytest.raises(InputError, match=f"^inner: .* has been edited since .* method_dir='{copy}'"):
        tune.load_model(trial.trial_id)
    assert accuracy(tune.load_model(trial.trial_id, method_dir=copy)) == pytest.approx(trial.acc)


def test_a_method_keeps_its_tensors(train):
    [trial_id] = train(DOMAINS | {"method": "block-lr"}).trial_id
    assert tune.load_model(trial_id).method["rates"].shape == (2, 4)
