"""Models of `transformers`, which the tests make themselves."""

import json
import shutil
import sys

import pytest
import torch
from safetensors.torch import load, load_file, save_file

from seqml.errors import InputError
from seqml.identity import trial_id
from seqml.resolving import resolve
from tests import tiny


def settings(model, **options):
    return tiny.on({"name": "pretrained", "model": model, **options}, tiny.DOMAINS)


def identity(model):
    config = resolve(settings(model))
    return trial_id(config, 0, tiny.data_for(config))


@pytest.fixture
def folder(pretrained, tmp_path):
    return shutil.copytree(pretrained, tmp_path / "model")


@pytest.mark.parametrize("kind", ["ResNet", "ViT"])
def test_the_embedding_is_what_the_models_own_classifier_takes(tmp_path, kind):
    model, taken = tiny.save_pretrained(tmp_path, kind), []
    model.classifier.register_forward_pre_hook(lambda _, given: taken.append(given[0].flatten(1)))
    run = tiny.begin(settings(tmp_path, frozen=True), dtype=torch.float32)
    batch = run.method.sample(1)
    mean, std = torch.tensor([[0.4, 0.5, 0.6], [0.2, 0.3, 0.4]])[:, :, None, None]
    model((batch.query[0] - mean) / std, **{"interpolate_pos_encoding": True} if kind == "ViT" else {})
    tiny.close(run.method.embeddings(batch).query[0], taken[0], 1e-5)


def test_second_order_maml_trains_a_transformer(tmp_path):
    tiny.save_pretrained(tmp_path, "ViT")
    brief = {
        "learner": "maml",
        "inner_steps": 1,
        "steps": 1,
        "meta_batch": 1,
        "eval_tasks": 1,
        "domains": "a",
    }
    before = tiny.begin(settings(tmp_path) | brief, dtype=torch.float32).weights()
    after = load(tiny.result(settings(tmp_path) | brief).weights)
    assert not before["trunk.model.embeddings.cls_token"].equal(after["trunk.model.embeddings.cls_token"])


def test_the_id_holds_the_content_and_not_the_place(pretrained, folder):
    (folder / "README.md").write_text("A remark.")
    assert identity(folder) == identity(pretrained)
    weights = load_file(folder / "model.safetensors")
    weights["resnet.embedder.embedder.convolution.weight"] += 1e-3
    save_file(weights, folder / "model.safetensors")
    assert identity(folder) != identity(pretrained)


def test_a_name_on_the_hub_is_taken_from_its_cache_or_refused_with_the_cause(
    pretrained, tmp_path, monkeypatch
):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    shutil.copytree(pretrained, tmp_path / "models--lab--tiny" / "snapshots" / ("a" * 40))
    (refs := tmp_path / "models--lab--tiny" / "refs").mkdir()
    (refs / "main").write_text("a" * 40)
    assert identity("lab/tiny") == identity(f"lab/tiny@{'a' * 40}") == identity(pretrained)
    with pytest.raises(
        InputError, match=r"backbone\.model: 'lab/absent' is no folder, and cannot be fetched"
    ):
        identity("lab/absent")
    with pytest.raises(InputError, match=r"there is no folder '\./absent'"):
        identity("./absent")


def rewrite(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda at: (at / "model.safetensors").rename(at / "pytorch_model.bin"), "no model.safetensors"),
        (lambda at: (at / "preprocessor_config.json").unlink(), "how its images are normalised"),
        (lambda at: (at / "config.json").write_text("{"), "JSONDecodeError"),
        (
            lambda at: (at / "model.safetensors").write_bytes(b"<html>"),
            "backbone: .* failed: SafetensorError",
        ),
        (lambda at: save_file({"x": torch.ones(1)}, at / "model.safetensors"), "its weights lack"),
        (
            lambda at: rewrite(at / "config.json", model_type="own", auto_map={"AutoModel": "m.M"}),
            "never runs",
        ),
        (
            lambda at: (at / "model.safetensors.index.json").write_text('{"weight_map": {"x": "../other"}}'),
            "names files that are not beside it",
        ),
    ],
)
def test_a_model_that_will_not_do_is_refused_with_the_cause(folder, spoil, message):
    spoil(folder)
    with pytest.raises(InputError, match=message):
        tiny.rehearse(settings(folder))


def test_code_beside_a_model_never_runs(folder):
    (folder / "own.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
    rewrite(folder / "config.json", auto_map={"AutoModel": "own.Model", "AutoConfig": "own.Config"})
    assert tiny.begin(settings(folder)).network.size == 6
    assert not (folder / "ran").exists()


def test_without_the_extra_the_message_says_how_to_install_it(pretrained, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match=r"needs the extra `pretrained`.* pip install 'transformers"):
        resolve(settings(pretrained))
