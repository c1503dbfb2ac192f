"""Folders that options name, and the store's copies of them and of code from elsewhere."""

import shutil
from pathlib import Path

import pytest

import tune
from seqml import InputError
from seqml.plugins.assets import Lookup
from seqml.protocols.resolving import resolve
from tests import tiny
from tests.tune.sweeps import DOMAINS, real, rewrite, sweep_of

NET = """
import importlib
from pathlib import Path
from torch import nn

values = importlib.import_module("LAB".lower() + ".values")

def build(tables: Path):
    size = values.FACTOR * int((tables / "deep/a.txt").read_text())
    return nn.Sequential(nn.Flatten(), nn.Linear(192, size))
"""
LOGGER = """
    from pathlib import Path
    class Mine(seqml.Method):
        class Options(seqml.MethodOptions):
            logs: {kind}
        def end_domain(self): Path(self.options.logs, "log.txt").write_text("done")
"""
TRIAL = tiny.on({"name": "net:build", "tables": "tables"}, DOMAINS)


@pytest.fixture(autouse=True)
def project(out, tmp_path, monkeypatch):
    for name, text in {"net.py": NET, "tables/deep/a.txt": "2", "far/lab/values.py": "FACTOR = 3"}.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path / "far")


def test_a_folder_is_in_the_id_by_its_names_and_content(runner):
    def trial_id(at="tables"):
        return tune.sweep(sweep_of(TRIAL), overrides=f"trial.backbone.tables={at}").trials.trial_id[0]

    first = trial_id()
    shutil.copytree("tables", "copy")
    Path("copy/__pycache__").mkdir()
    Path("copy/__pycache__/a.pyc").touch()
    assert trial_id(at="copy") == first
    Path("copy/b.txt").touch()
    Path("tables/deep/a.txt").write_text("3")
    assert len({first, trial_id(), trial_id(at="copy")}) == 3


def test_the_stores_copies_serve_models_reruns_and_exports_until_gc_removes_them(cli, out):
    cli.runner.trial = real
    [trial_id] = tune.sweep(sweep_of(TRIAL)).trials.trial_id
    shutil.rmtree("tables")
    assert cli("gc", "--yes").code == cli("export", "s", "shared").code == 0
    tune.load_model(trial_id, "shared")
    Path("far/lab/values.py").write_text("FACTOR = 44")
    with pytest.raises(InputError, match="has been edited since"):
        tune.load_model(trial_id)
    [copy] = Path("shared/methods").iterdir()
    tune.load_model(trial_id, "shared", method_dir=copy)
    assert "is identical" in cli("rerun", trial_id, "--out", "shared", "--method-dir", copy).out
    cli("remove", "s")
    cli("gc", "--yes")
    assert not [*out.glob("files/*"), *out.glob("methods/*")]


def test_a_trial_stored_before_folders_were_hashed_still_has_its_model(runner, out):
    runner.trial = real
    [trial_id] = tune.sweep(sweep_of(TRIAL)).trials.trial_id
    rewrite(out, trial_id, lambda record: record["provenance"].update(assets={}))
    tune.load_model(trial_id)


@pytest.mark.parametrize("fault", ["bytes", "files", "loop"])
def test_a_large_folder_is_refused_unread(monkeypatch, fault):
    monkeypatch.setattr("seqml.plugins.assets.checksum", pytest.fail)
    monkeypatch.setattr("seqml.plugins.assets.MOST_FILES", 20)
    if fault == "bytes":
        with Path("tables/large").open("wb") as file:
            file.truncate(2**30)
    for number in range(20) if fault == "files" else ():
        Path(f"tables/{number}").touch()
    if fault == "loop":
        Path("tables/loop").symlink_to(".")
    with pytest.raises(InputError, match=r"backbone.tables: .* or 1 GiB, and is too large"):
        resolve(TRIAL)


@pytest.mark.parametrize("target", ["far", "net.py"])
def test_a_link_does_not_lead_out_of_the_servers_folders(tmp_path, target):
    Path("tables/deep/link").symlink_to(tmp_path / target)
    with pytest.raises(InputError, match="'link' leads outside"):
        resolve(
            TRIAL | {"backbone": {"name": "net:build", "tables": "deep"}},
            Lookup(within=(tmp_path / "tables",)),
        )


def test_a_folder_for_logs_is_an_option_of_the_type_str(tmp_path):
    logs = {"method.logs": str(tmp_path / "logs")}
    with pytest.raises(InputError, match=r"there is no file .* the type `str`"):
        tiny.result(tiny.own_method(tmp_path, LOGGER.format(kind="Path")) | logs)
    Path("logs").mkdir()
    with pytest.raises(InputError, match=r"was written to.* the type `str`"):
        tiny.result(tiny.own_method(tmp_path, LOGGER.format(kind="Path")) | logs)
    ids = {
        tiny.result(tiny.own_method(tmp_path, LOGGER.format(kind="str")) | logs).trial_id for _ in range(2)
    }
    assert len(ids) == 1
