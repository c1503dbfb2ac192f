"""Sweep files as people save and type them."""

import json
from pathlib import Path

import numpy as np
import pytest

from seqml.errors import InputError
from tune import presets
from tune.planning.cells import expand
from tune.records.jobs import Resources
from tune.spec.sweep_file import open_sweep
from tune.spec.yaml_text import MAX_BYTES

CLEAN = "name: café\ntrial:\n  lr: 1e-4\ngrid:\n  length: [1, 2]\nseeds: [3, 4]\n"
MEANING = {"name": "café", "trial": {"lr": 0.0001}, "grid": {"length": [1, 2]}, "seeds": [3, 4]}


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "mine.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return open_sweep(path)

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "  \n\n").strip(),
        f"---\n# a note\n{CLEAN}variants:\nresources:\n...\n",
        json.dumps(MEANING),
        json.dumps(MEANING, indent="\t"),
    ],
)
def test_every_way_of_saving_a_file_means_the_same(read, content):
    assert read(content).document == MEANING


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "mine.yaml is empty"),
        ("# nothing\n", "mine.yaml is empty"),
        ("name:\xa0a\nseeds: 2\n", "no-break space"),
        ("- a\n- b\n", "must be a mapping"),
        ("trial:\n\tlr: 1\n", "line 2: .*tab"),
        ("trial:\n  lr: 1\n  lr: 2\n", 'line 3: the key "lr" is repeated'),
        ("trial: {method: {blocks: 2}, method.blocks: 4}", "method.blocks.* twice"),
        ("grid: {method: {blocks: [2]}, method.blocks: [4]}", "grid.method.blocks: is given twice"),
        ("grid: {lr: [1, 2}", "line 1"),
        ("seeds: 1\n---\nseeds: 2\n", "single document"),
        (CLEAN.encode("cp1252"), "UTF-8"),
        ("name: !!python/object/apply:os.getcwd []", "line 1"),
        ("seeds: !!int many", "not YAML"),
        ("seeds: !!set {1}", "holds a set"),
        ("? [a]\n: 1", "key must be plain text"),
        ("trail: {}", "'trail'. Did you mean 'trial'"),
        ("search: {trials: 3}", "search needs a `space`"),
        ("trial:\n  lr:0.1\n", "trial must be a mapping"),
        ("grid: {lr: []}", "grid.lr needs a list"),
        ("grid:\n  lr: 0.1, 0.2\n", r"grid.lr: put a list in brackets"),
        ("grid: {domains: [a, b]}", "grid.domains needs a list of sequences"),
        ("grid: {domains: {permutation: [a, b]}}", "Did you mean 'permutations'"),
        ("grid: {domains: {permutations: [a, a, b], sample: 4}}", "sample must be .* 1 to 3"),
        ("grid: {domains: {permutations: [a, b], sample: 3}}", "sample must be .* 1 to 2"),
        ("variants: [a, b]", "variants must be a mapping"),
        ('variants: {"a\\e[2J": {}}', "visible text"),
        ("seeds: 0", "seeds: should be a count"),
        ("seeds: true", "seeds: should be a count"),
        ("seeds: 0, 1", "seeds: should be a count"),
        ("seeds: [1, 1]", "1 twice"),
        ("seeds: [-1]", "seeds: should be greater than or equal to 0"),
        ("names: [Ours]", "names must be a mapping"),
        ("names:\n  er: ER\n  ewc:\n", r"names.ewc: should be one line of text.*\n.*line 3"),
        ('names: {er: "a\\nb"}', "names.er: should be one line of text"),
        ("names: {er: Ours, ewc: Ours}", "'er' and 'ewc' cannot both be called 'Ours'"),
        ("resources: {gpu: 1}", "Did you mean 'gpus'"),
        ("resources: {cpus: .nan}", "resources.cpus"),
        ("resources: {cpus: 1.5}", "whole number"),
        ("resources: {gpus: 1.5}", "at most 1"),
        ("resources: {cpus: 0, gpus: 0}", "both 0"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def laughs(levels):
    lines = [f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(levels)]
    return "\n".join(["a0: &a0 [ha]", *lines])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("#" * (MAX_BYTES + 1), "256 KiB"),
        ("seeds: " + "[" * 30 + "]" * 30, "20 levels"),
        ("seeds: " + "[" * 300, "20 levels"),
        ("seeds: &loop [*loop]", "20 levels"),
        (laughs(12), "aliases"),
        (f"name: &long {'x' * 50_000}\nseeds: [{', '.join(['*long'] * 100)}]", "aliases"),
    ],
    ids=["size", "depth", "recursion", "cycle", "nested aliases", "long aliases"],
)
def test_limits(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_single_value_is_an_axis_of_one(read):
    assert read("grid: {lr: 0.1}").grid == {"lr": [0.1]}


def test_names_stay_as_typed(read):
    file = read("name: 2026-01-31\nvariants: {0.10: {lr: 0.1}, true: }\nbaseline: {variant: 0.10}")
    assert (file.name, [variant.name for variant in file.variants]) == ("2026-01-31", ["0.10", "true"])
    assert file.baseline == {"variant": "0.10"}


def test_overrides_edit_the_names_of_values():
    overrides = ["names.my.pkg:Mine=Ours (full), v2", "~names.ewc", "names.0.5=Half"]
    file = open_sweep({"names": {"er": "Replay", "ewc": "EWC"}}, overrides)
    assert file.names == {"er": "Replay", "my.pkg:Mine": "Ours (full), v2", "0.5": "Half"}


def test_defaults(read):
    file = read("trial: {}")
    assert (file.name, list(file.seeds), file.resources) == ("mine", [0], Resources())


def test_an_override_leaves_an_aliased_twin_alone(tmp_path):
    path = tmp_path / "s.yaml"
    path.write_text("variants:\n  a: &a {shots: 1}\n  b: *a\n  c: {<<: *a, ways: 3}\n")
    settings = [variant.settings for variant in open_sweep(path, ["variants.a.shots=2"]).variants]
    assert settings == [{"shots": 2}, {"shots": 1}, {"shots": 1, "ways": 3}]


def test_a_mapping_may_hold_what_python_users_write():
    mapping = {"trial": {"dataset": Path("a")}, "grid": {"lr": np.array([0.5, 1])}, "seeds": range(2)}
    file = open_sweep(mapping, ["trial.steps=1"])
    assert (file.trial, file.grid, file.seeds) == ({"dataset": "a", "steps": 1}, {"lr": [0.5, 1]}, [0, 1])
    assert mapping["trial"] == {"dataset": Path("a")}


@pytest.mark.parametrize(
    "name", ["../up", "/abs", "a/b", "a\\b", "..", ".hidden", "", " a", "a\nb", "x" * 201]
)
def test_a_name_cannot_leave_the_store(name):
    with pytest.raises(InputError, match="cannot be a sweep's name"):
        open_sweep({"name": name})


def test_missing_files_and_folders(tmp_path):
    with pytest.raises(InputError, match=r"no file or preset 'quikstart'.*quickstart"):
        open_sweep("quikstart")
    with pytest.raises(InputError, match="Is a directory"):
        open_sweep(tmp_path)


@pytest.mark.parametrize("name", presets.names())
def test_presets_are_valid(name):
    file = open_sweep(name)
    assert file.name == name
    assert expand(file)[0]
