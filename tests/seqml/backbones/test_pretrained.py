"""Models of `transformers`, which the tests make themselves."""

import json
import shutil
import sys

import pytest
import torch
from safetensors.torch import load, load_file, save_file

from seqml.errors import InputError
from seqml.networks.backbones.building import build_module
from seqml.protocols.resolving import resolve
from seqml.runtime.identity import trial_id
from tests import tiny
from tune.storage.migrations import pretrained_revision1


def settings(model, **options):
    return tiny.on({"name": "pretrained", "model": model, **options}, tiny.DOMAINS)


def identity(model):
    config = resolve(settings(model))
    return trial_id(config, 0, tiny.data_for(config))


@pytest.fixture
def folder(pretrained, tmp_path):
    return shutil.copytree(pretrained, tmp_path / "model")


def test_a_trial_embeds_what_the_models_own_classifier_takes(tmp_path):
    model, taken = tiny.save_pretrained(tmp_path, "ViT"), []
    model.classifier.register_forward_pre_hook(lambda _, given: taken.append(given[0].flatten(1)))
    run = tiny.begin(settings(tmp_path, frozen=True) | {"image_size": 16}, dtype=torch.float32)
    batch = run.method.sample(1)
    mean, std = torch.tensor([[0.4, 0.5, 0.6], [0.2, 0.3, 0.4]])[:, :, None, None]
    model((batch.query[0] - mean) / std, interpolate_pos_encoding=True)
    tiny.close(run.method.embeddings(batch).query[0], taken[0], 1e-5)


@pytest.mark.parametrize("train_statistics", [False, True])
def test_its_statistics_move_only_when_asked(pretrained, train_statistics):
    trial = settings(pretrained, **{"train_statistics": True} if train_statistics else {})
    before, after = tiny.begin(trial, dtype=torch.float32).weights(), load(tiny.result(trial).weights)
    moved = {
        name.rpartition(".")[2] for name in before if name in after and not before[name].equal(after[name])
    }
    assert "weight" in moved
    assert ("running_mean" in moved) == ("running_var" in moved) == train_statistics


def test_its_dropout_acts_in_training(tmp_path):
    tiny.save_pretrained(tmp_path, "ViT")
    module, images = build_module(resolve(settings(tmp_path))), torch.rand(2, 3, 17, 17)
    assert not module(images).equal(module(images))


@pytest.mark.parametrize("trial", [tiny.DOMAINS, tiny.TASKS], ids=["domains", "tasks"])
def test_the_default_lr_suits_fine_tuning_and_ids_keep_their_meaning(pretrained, trial):
    def config(frozen=False, **more):
        return resolve(tiny.on({"name": "pretrained", "model": pretrained, "frozen": frozen}, trial) | more)

    assert (config().lr, config(frozen=True).lr, config(lr=1e-3).lr) == (1e-5, 1e-3, 1e-3)
    usual = config(lr=1e-3).identifying()
    assert config().identifying() == config(lr=1e-5).identifying() == usual | {"lr": 1e-5}
    assert "lr" not in usual | config(frozen=True).identifying()


def test_the_rates_of_methods_follow_the_default_lr(pretrained):
    fine_tuning = tiny.on({"name": "pretrained", "model": pretrained}, tiny.DOMAINS)
    assert resolve(fine_tuning | {"method": "constant-rate"}).options.rate == 1e-6
    assert resolve(fine_tuning | {"method": "block-lr"}).options.hyper_lr == 1e-6
    assert resolve(fine_tuning | {"method": "block-lr", "lr": 1e-3}).options.hyper_lr == 1e-4


def test_a_model_of_revision_1_computes_as_it_did(tmp_path):
    """Its images were not resized."""
    classifier = tiny.save_pretrained(tmp_path)
    config = resolve(settings(tmp_path) | {"heads": "none"})
    classifier.resnet.embedder.embedder.normalization.running_mean += 0.5
    weights = {f"trunk.model.{name}": tensor for name, tensor in classifier.resnet.state_dict().items()}
    config = config.model_copy(update={"backbone_function": pretrained_revision1.pretrained})
    images = torch.rand(2, 3, 17, 17)
    mean, std = torch.tensor([[0.4, 0.5, 0.6], [0.2, 0.3, 0.4]])[:, :, None, None]
    expected = classifier.resnet((images - mean) / std).pooler_output.flatten(1)
    tiny.close(config.load_model(weights, 0, None, "cpu")(images), expected, 1e-5)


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


def as_timm(folder):
    (folder / "preprocessor_config.json").unlink()
    (folder / "config.json").write_text('{"architecture": "resnet18", "pretrained_cfg": {"tag": "a1_in1k"}}')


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
            lambda at: rewrite(at / "config.json", model_type="detr"),
            "no model of the type 'detr'.*a function",
        ),
        (as_timm, r"a model of timm.*timm\.create_model"),
        (
            lambda at: rewrite(at / "preprocessor_config.json", image_processor_type="DetrImageProcessor"),
            "cannot match its image processor, 'DetrImageProcessor'",
        ),
        (lambda at: rewrite(at / "preprocessor_config.json", resample=1), "cannot match .* resample, 1"),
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
    rewrite(folder / "preprocessor_config.json", auto_map={"AutoImageProcessor": "own.Processor"})
    assert tiny.begin(settings(folder)).network.size == 6
    assert not (folder / "ran").exists()


def test_without_the_extra_the_message_says_how_to_install_it(pretrained, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match=r"needs the extra `pretrained`.* pip install 'peft.* 'transformers"):
        resolve(settings(pretrained))
