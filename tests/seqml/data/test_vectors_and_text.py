"""Vectors and texts, in the forms in which people save them."""

import csv

import numpy as np
import pandas as pd
import pytest
import torch
from typer.testing import CliRunner

from seqml import InputError
from seqml.data import from_object, load, texts
from tests import tiny
from tune.cli.data import app

ODD = ["# no comment", "NA", 'a "quote", a comma; and\ta tab', "two\nlines,\nor, three", "café", "007"]
TEXTS = pd.DataFrame({"text": [*ODD, *(f"text {n}" for n in range(6))], "label": np.arange(12) // 2})
VECTORS = tiny.vectors()
FEATURES, LABELS = map(np.array, zip(*VECTORS, strict=True))


def read(path, options=""):
    return load(f"{path}{options}", 8, None)


def contents(dataset, decode):
    parts = dataset.splits.values()
    labels = [int(label) for split in parts for label in np.repeat(split.classes, split.counts)]
    return sorted(zip((x for split in parts for x in decode(split.images)), labels, strict=True))


SAVED_TEXTS = {
    "pandas.csv": TEXTS.to_csv,
    "excel.csv": lambda at: TEXTS.to_csv(
        at, sep=";", index=False, encoding="utf-8-sig", lineterminator="\r\n"
    ),
    "quoted.tsv": lambda at: TEXTS[::-1].to_csv(at, sep="\t", index=False, quoting=csv.QUOTE_ALL),
    "floats.csv": TEXTS.astype({"label": float}).set_axis(["Sentence", " Intent"], axis=1).to_csv,
    "decomposed.jsonl": lambda at: TEXTS.assign(text=TEXTS.text.str.normalize("NFD") + " ").to_json(
        at, orient="records", lines=True
    ),
    "shuffled.parquet": TEXTS.sample(frac=1, random_state=0).to_parquet,
}


@pytest.mark.parametrize("name", SAVED_TEXTS)
def test_every_form_of_a_table_has_the_same_texts(tmp_path, name):
    SAVED_TEXTS[name](tmp_path / name)
    dataset, pairs = read(tmp_path / name), list(TEXTS.itertuples(index=False, name=None))
    assert contents(dataset, texts) == sorted(pairs)
    assert dataset.fingerprint == from_object("mine", pairs, 84).fingerprint


SAVED_VECTORS = {
    "omniglot.npz": lambda at: np.savez(at, features=FEATURES, labels=LABELS),
    "pandas.npz": lambda at: np.savez(at, X=np.asfortranarray(FEATURES, "f4"), y=LABELS),
    "lists.parquet": pd.DataFrame(VECTORS, columns=["embedding", "label"]).to_parquet,
}


@pytest.mark.parametrize("name", SAVED_VECTORS)
def test_every_form_of_a_table_has_the_same_vectors(tmp_path, name):
    SAVED_VECTORS[name](tmp_path / name)
    dataset = read(tmp_path / name)
    assert contents(dataset, np.ndarray.tolist) == sorted(
        zip(FEATURES.astype("f4").tolist(), LABELS, strict=True)
    )
    tensors = torch.utils.data.TensorDataset(torch.tensor(FEATURES), torch.tensor(LABELS))
    assert (dataset.fingerprint, dataset.published) == (from_object("mine", tensors, 84).fingerprint, None)


def test_files_give_the_split_and_options_name_the_columns(tmp_path):
    for number, name in enumerate(["train", "dev", "test"]):
        (tmp_path / f"{name}.csv").write_text(f"id,body,topic\n1,about {name},c{number}\n")
    splits = read(tmp_path, "[label=topic,input=body]").splits.values()
    assert [(*texts(x.images), *x.classes) for x in splits] == [
        ("about train", "c0"),
        ("about dev", "c1"),
        ("about test", "c2"),
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", 'text,label\nhi,a\n"so,b\nbye,c\n', "line 3 has a stray quote"),
        ("a.csv", "text,label\nhi,a\nyes, please,b\n", "line 3 has more cells than headings"),
        ("a.csv", "text,label\nhi,a\n ,b\n", "text in line 3 of .* is empty"),
        ("a.csv", "text,label\nhi,a\nbye,NA\n", "text in line 3 of .* has no class"),
        ("a.csv", "text,label\ncafé,a\n", "is not text in UTF-8"),
        ("a.csv", "body,label\nhi,a\n", "cannot tell which are the inputs.* input: body"),
        ("a.csv", "text,label\n", "no rows below its headings"),
        ("a.jsonl", '{"text": "hi", "label": 1}\n\n{"text"\n', "line 3 is not JSON"),
        (
            "a.jsonl",
            '{"x": [1, 2], "y": 1}\n{"x": [1], "y": 1}',
            r"line 2 .* the shape \(1,\), and should have \(2,\)",
        ),
        ("a.jsonl", '{"x": [NaN, 2], "y": 1}', "line 1 .* not finite"),
        ("a.jsonl", '{"x": [null, 2], "y": 1}', "line 1 .* should hold numbers"),
        ("a.jsonl", '{"x": "hi", "y": 1}\n{"x": [1], "y": 1}', "vector in line 2 .* comes after texts"),
    ],
)
def test_a_fault_is_refused_with_its_place(tmp_path, name, content, message):
    (tmp_path / name).write_text(content, "latin-1")
    with pytest.raises(InputError, match=message):
        read(tmp_path / name)


def test_the_commands_name_what_a_set_holds(tmp_path):
    TEXTS.to_csv(tmp_path / "said.csv")
    np.savez(tmp_path / "heard.npz", features=FEATURES, labels=LABELS)

    def run(*words):
        result = CliRunner().invoke(app, [*words, "--data", str(tmp_path)], catch_exceptions=False)
        return " ".join(result.stdout.split())

    shown = run("show", "said")
    assert "classes texts texts a class" in shown and any(text in shown for text in TEXTS.text[6:])
    assert "heard: vectors of size 6" in run("show", "heard")
    assert run("fetch", "said", "--image-size", "8").endswith("said: 12 texts decoded")
    listed = run("list")
    assert "said present" in listed and "heard present" in listed
