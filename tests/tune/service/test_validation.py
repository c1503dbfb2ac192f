"""What a submitted sweep may name."""

import json
import shutil
from types import SimpleNamespace

import pytest

from seqml import InputError
from tests import tiny
from tests.seqml.data import makers
from tests.tune.sweeps import DOMAINS, TASKS
from tune.service.settings import ServiceSettings
from tune.service.validation import check

METHOD = """\
from pathlib import Path
from seqml.methods.sequential import Sequential
Path(__file__).with_suffix(".ran").touch()
class Mine(Sequential): ...
"""
PROTOCOL = """\
import seqml
class Mine(seqml.Protocol):
    def steps(self): return 1
    def step(self): return 0
    def score(self, split): return {"gain": 1}
"""


@pytest.fixture
def lab(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # a check moves, and sets a variable: this undoes both
    monkeypatch.setenv("SEQML_CACHE", str(tmp_path / "cache"))
    for folder in ("data/mine", "data-too/theirs"):
        for split in ("train", "val", "test"):
            makers.write(
                tmp_path / folder / split, makers.class_files([f"{split}{n}" for n in range(5)], count=3)
            )
    (tmp_path / "data/link").symlink_to(tmp_path / "data-too/theirs")
    (tmp_path / "data/alias").symlink_to(tmp_path / "data/mine")
    for module in ("methods/allowed", "data/in_data", "path/on_path"):
        (tmp_path / module).parent.mkdir(exist_ok=True)
        (tmp_path / f"{module}.py").write_text(METHOD)
    monkeypatch.syspath_prepend(tmp_path / "path")

    def submit(sweep, overrides=(), data="data", methods=None):
        settings = ServiceSettings.of(
            tmp_path / "runs", data and tmp_path / data, methods and tmp_path / methods
        )
        return check(settings, json.dumps(sweep).encode(), None, list(overrides), None, None)

    return SimpleNamespace(
        submit=submit, root=tmp_path, ran=lambda: [p.stem for p in tmp_path.glob("*/*.ran")]
    )


def everywhere(key, good, bad):
    """A sweep for each place where a setting can stand."""
    trial = TASKS if key == "dataset" else DOMAINS
    yield {"trial": trial | {key: bad}}, []
    yield {"trial": trial, "grid": {key: [good, bad]}}, []
    yield {"trial": trial, "variants": {"a": {}, "b": {key: bad}}}, []
    yield {"trial": trial, "variants": {"a": {"grid": {key: [good, bad]}}}}, []
    yield {"trial": trial}, [f"trial.{key}={json.dumps(bad)}"]
    if not isinstance(bad, dict):
        yield {"trial": trial, "search": {"space": {key: [good, bad]}}}, []


@pytest.mark.parametrize("name", ["mine", "./mine", "alias", "{root}/data/mine", "synthetic-shapes"])
def test_what_is_in_the_data_folder_is_taken(lab, name):
    assert lab.submit({"trial": TASKS | {"dataset": name.format(root=lab.root)}}).trials == 1


@pytest.mark.parametrize(
    "name",
    ["../data-too/theirs", "{root}/data-too/theirs", "{root}/absent", "mine/../../absent", "~", "link"],
)
def test_what_is_outside_it_is_refused_alike_whether_it_exists_or_not(lab, name):
    name = name.format(root=lab.root)
    for key, good, bad in (("dataset", "mine", name), ("domains", ["mine"], ["mine", name])):
        for sweep, overrides in everywhere(key, good, bad):
            with pytest.raises(InputError, match=f"^{key}: .* is outside the server's data folder"):
                lab.submit(sweep, overrides)
    with pytest.raises(InputError, match="outside"):
        lab.submit({"trial": DOMAINS, "grid": {"domains": {"permutations": ["mine", name]}}})


def test_neither_options_nor_lists_lead_out_of_it(lab):
    with pytest.raises(InputError, match="is outside the server's data folder"):
        lab.submit({"trial": DOMAINS | {"domains": [{"name": "../data-too/theirs", "min_images": 1}]}})
    assert lab.submit({"trial": DOMAINS | {"domains": [{"name": "mine", "min_images": 1}]}}).trials == 1
    makers.write(lab.root / "data/listed", makers.class_files("abc", "images/"))
    for part in ("train", "val", "test"):
        roots = [f"{lab.root}/data-too/theirs/{part}/{part}0", f"../../data-too/theirs/{part}/{part}1"]
        (lab.root / f"data/listed/{part}.json").write_text(
            json.dumps({"class_names": roots, "class_roots": roots})
        )
    with pytest.raises(InputError, match="lists what is no image or class folder here"):
        lab.submit({"trial": DOMAINS | {"domains": "listed"}})


def test_a_published_set_is_not_sought_outside_it(lab):
    (lab.root / "data/GTSRB").symlink_to(lab.root / "data-too/theirs")
    for name in ("gtsrb", "GTSRB", "Gtsrb"):
        with pytest.raises(InputError, match="is outside the server's data folder"):
            lab.submit({"trial": TASKS | {"dataset": name}})
    makers.write(lab.root / "data-too/theirs/tiny-imagenet-200", makers.split_files())
    with pytest.raises(InputError, match="has no download"):
        lab.submit({"trial": TASKS | {"dataset": "tiny-imagenet"}})


def test_the_servers_working_folder_is_no_data_folder(lab):
    with pytest.raises(InputError, match=r"^dataset: There is no data set data-too/theirs"):
        lab.submit({"trial": TASKS | {"dataset": "data-too/theirs"}})
    with pytest.raises(InputError, match="this server has no data folder"):
        lab.submit({"trial": TASKS | {"dataset": str(lab.root / "data/mine")}}, data=None)


@pytest.mark.parametrize("methods", [None, "methods"])
@pytest.mark.parametrize("method", ["in_data:Mine", "on_path:Mine", {"name": "on_path:Mine"}])
def test_no_other_code_runs(lab, methods, method):
    for sweep, overrides in everywhere("method", "er", method):
        with pytest.raises(
            InputError, match=r"^method: (this server does not import|.* is not in this server's)"
        ):
            lab.submit(sweep, overrides, methods=methods)
    assert lab.ran() == []


def test_the_operators_methods_run_once_they_are_allowed(lab):
    sweep = {"trial": DOMAINS | {"method": "allowed:Mine"}}
    with pytest.raises(InputError, match="--methods DIR"):
        lab.submit(sweep)
    assert lab.ran() == []
    assert lab.submit(sweep, methods="methods").trials == 1
    assert lab.ran() == ["allowed"]


@pytest.mark.parametrize("key", ["backbone", "learner", "inner", "augment"])
def test_the_other_parts_are_confined_as_methods_are(lab, key):
    for methods, reason in ((None, "this server does not import"), ("methods", "is not in this server's")):
        with pytest.raises(InputError, match=f"^{key}: .*{reason}"):
            part = {key: ["flip", "on_path:Mine"] if key == "augment" else "on_path:Mine"}
            lab.submit({"trial": part if key == "inner" else DOMAINS | part}, methods=methods)
    with pytest.raises(InputError, match=r"^unseen: .* is outside"):
        lab.submit({"trial": DOMAINS | {"unseen": "link"}})
    assert lab.ran() == []


def test_files_and_models_come_from_the_servers_folders_alone(lab, pretrained):
    options = "\n    class Options(Sequential.Options):\n        table: Path"
    (lab.root / "methods/reader.py").write_text(METHOD.replace(" ...", options))
    for folder in ("data/model", "data-too/model", "data/leaky"):
        shutil.copytree(pretrained, lab.root / folder)
    (lab.root / "data/leaky/config.json").unlink()
    (lab.root / "data/leaky/config.json").symlink_to(lab.root / "data-too/model/config.json")

    def submit(model="model", table="model/config.json"):
        trial = tiny.on({"name": "pretrained", "model": model}, DOMAINS)
        return lab.submit(
            {"trial": trial | {"method": "reader:Mine", "method.table": table}}, methods="methods"
        )

    assert submit().trials == submit(str(lab.root / "data/model"), "reader.py").trials == 1
    for name in ("../data-too/model", f"{lab.root}/data-too/model", f"{lab.root}/absent", "~", "link"):
        for key in ("model", "table"):
            with pytest.raises(InputError, match=f"{key}: .* outside the server's folders"):
                submit(**{key: name})
    with pytest.raises(InputError, match=r"'config\.json' leads outside"):
        submit("leaky")


def test_a_protocol_is_vetted_as_a_method_is(lab):
    source = METHOD.replace("class Mine(Sequential): ...", PROTOCOL)
    for module in ("methods/allowed", "path/on_path"):
        (lab.root / f"{module}.py").write_text(source)
    for methods in (None, "methods"):
        for sweep, overrides in list(everywhere("protocol", "domains", "on_path:Mine"))[:-1]:
            with pytest.raises(InputError, match=r"^protocol: .*(does not import|is not in this server's)"):
                lab.submit(sweep, overrides, methods=methods)
    assert lab.ran() == []
    assert lab.submit({"trial": {"protocol": "allowed:Mine"}}, methods="methods").trials == 1


@pytest.mark.slow
def test_a_searcher_is_tunes_own_or_the_operators(lab):
    def submit(sampler, methods="methods", **options):
        search = {"space": {"lr": [0.1, 0.2]}, "sampler": sampler, "sampler_options": options}
        return lab.submit({"trial": DOMAINS, "variants": {"a": {}, "b": {"search": search}}}, methods=methods)

    for name in ("on_path:Mine", "in_data:Mine", "ray.scripts.scripts:main"):
        for methods in (None, "methods"):
            with pytest.raises(InputError, match=r"^search.sampler: .*(does not import|is not in this)"):
                submit(name, methods)
    with pytest.raises(InputError, match="numbers only"):
        submit("ray.tune.search.optuna:OptunaSearch", storage="studies.db")
    assert submit("ray.tune.search.hyperopt:HyperOptSearch", None, gamma=0.5).trials == 3
    assert lab.ran() == []
    with pytest.raises(InputError, match="allowed:Mine is no subclass"):
        submit("allowed:Mine")
    assert lab.ran() == ["allowed"]
