"""Text encoders, against `transformers` itself."""

import json
import shutil

import pytest
import torch
import transformers

import seqml
from seqml.networks.backbones.pretrained.text import TextEncoder
from tests import tiny

TRIAL = {"dataset": "texts[split=0/0/1]", "init": "random", "inner": "prototypes", "ways": 2, "shots": 1}
TRIAL |= {"queries": 1, "eval_length": 1, "eval_runs": 1}
TEXTS = ["a", "Two words", "and one that is longer than the model can take"]


def embed(folder):
    settings = TRIAL | {"backbone": {"name": "pretrained", "model": folder, "frozen": True}}
    result = seqml.train(settings, {"texts": tiny.sentences(classes=2, count=2)}, device="cpu")
    return tiny.model(result.config, result).embed(TEXTS)


def for_sentences(model, folder, pooling, *layers):
    shutil.copytree(model, folder, dirs_exist_ok=True)
    (folder / "1_Pooling").mkdir()
    modules = [{"type": f"sentence_transformers.models.{x}"} for x in ("Transformer", "Pooling", *layers)]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling/config.json").write_text(json.dumps(pooling))
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 12}')
    return folder


def tokens_of_each(folder, longest):
    """Each text passes alone, and so has no padding."""
    model = transformers.AutoModel.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    inputs = (tokenizer(text, truncation=True, max_length=longest, return_tensors="pt") for text in TEXTS)
    return [model(**x).last_hidden_state[0] for x in inputs]


def test_a_plain_model_gives_the_mean_of_the_tokens_that_it_can_take(text_model):
    tiny.close(embed(text_model), torch.stack([x.mean(0) for x in tokens_of_each(text_model, 24)]), 1e-5)


def test_texts_that_pass_in_the_order_of_their_lengths_come_back_in_the_order_given(text_model, monkeypatch):
    monkeypatch.setattr("seqml.networks.backbones.pretrained.text.TEXTS_AT_ONCE", 2)
    encoder, texts = TextEncoder(text_model).eval(), ["three", "a", "the longest", "of", "seventh"]
    tiny.close(encoder(texts), torch.cat([encoder([text]) for text in texts]), 1e-5)


@pytest.mark.parametrize(
    ("pooling", "layers", "pool"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, [], lambda x: x[0]),
        ({"pooling_mode_mean_tokens": True}, ["Normalize"], lambda x: x.mean(0) / x.mean(0).norm()),
        ({"pooling_mode": "max"}, [], lambda x: x.amax(0)),
    ],
)
def test_a_model_for_sentences_is_pooled_and_cut_as_its_files_say(
    text_model, tmp_path, pooling, layers, pool
):
    expected = torch.stack([*map(pool, tokens_of_each(text_model, 12))])
    tiny.close(embed(for_sentences(text_model, tmp_path, pooling, *layers)), expected, 1e-5)


@pytest.mark.parametrize(
    ("pooling", "layers", "message"),
    [
        ({"pooling_mode_mean_tokens": True}, ["Dense"], "layers, Transformer, Pooling, Dense"),
        ({"pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": True}, [], "'mean and max'"),
    ],
)
def test_a_pooling_that_it_cannot_match_is_refused(text_model, tmp_path, pooling, layers, message):
    with pytest.raises(seqml.InputError, match=message):
        embed(for_sentences(text_model, tmp_path, pooling, *layers))


def test_a_model_without_its_tokenizer_is_refused(text_model, tmp_path):
    folder = shutil.copytree(text_model, tmp_path / "model", ignore=shutil.ignore_patterns("tok*", "vocab*"))
    with pytest.raises(seqml.InputError, match=r"has no tokenizer\.json"):
        embed(folder)
