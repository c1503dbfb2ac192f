"""Every file that a user's code runs is in the trial's id, wherever it lies."""

import importlib
import pickle
import shutil
import subprocess
import sys
import textwrap
import time
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import find_spec, spec_from_file_location
from pathlib import Path
from zipfile import ZipFile

import pytest

from seqml.errors import InputError
from seqml.protocols.resolving import resolve
from seqml.runtime.stages import StoredStages, places
from tests import tiny
from tests.tune.sweeps import DOMAINS, sweep_of
from tune.planning.plan import make_plan
from tune.spec.sweep_file import open_sweep

pytestmark = pytest.mark.slow

METHOD = """
import importlib, pkgutil, runpy, sys, seqml
{top}
class Mine(seqml.Method):
    def metrics(self):
        {inside}
        return {{"value": VALUE}}
"""
TRIAL = tiny.DOMAINS | {"method": "mine:Mine", "domains": ["a"], "steps": 1, "eval_tasks": 1}


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(textwrap.dedent(text))


def method(top="", inside="pass"):
    write("mine.py", METHOD.format(top=top, inside=inside))


@pytest.fixture(autouse=True)
def far(tmp_path, monkeypatch):
    """A folder on Python's path, beside the working folder."""
    for name in ("work", "far"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.syspath_prepend(tmp_path / "far")
    yield tmp_path / "far"
    for name in [name for name in sys.modules if name.partition(".")[0] in ("lab", "deeper")]:
        del sys.modules[name]


def first_stage(config):
    return next(iter(places(config, 0, tiny.data_for(config)).values()))


def assert_hashed(file):
    """An edit to the file gives its own figure, under another id and another stage."""
    seen = set()
    for value in (1, 22):
        write(file, f"VALUE = {value}")
        result = tiny.result(TRIAL)
        assert result.metrics["value"] == value
        seen |= {result.trial_id, first_stage(resolve(TRIAL))}
    assert len(seen) == 4


def assert_hashed_and_sent(file):
    assert_hashed(file)
    config = resolve(TRIAL)
    Path(file).unlink()
    assert tiny.run_trial(config, 0, tiny.data_for(config)).metrics["value"] == 22


@pytest.mark.parametrize("namespace", [False, True])
@pytest.mark.parametrize(
    ("top", "inside"),
    [
        ("from lab.deep.values import VALUE", "pass"),
        ("", "from lab.deep.values import VALUE"),
        ("", "VALUE = importlib.import_module('lab.deep.values').VALUE"),
        ("VALUE = importlib.import_module('lab.deep.' + 'VALUES'.lower()).VALUE", "pass"),
        (
            "from pydantic import ImportString, TypeAdapter\n"
            "VALUE = TypeAdapter(ImportString).validate_python('lab.deep.values:VALUE')",
            "pass",
        ),
    ],
)
def test_a_package_on_pythons_path(far, top, inside, namespace):
    for folder in () if namespace else ("lab", "lab/deep"):
        write(far / folder / "__init__.py", "")
    method(top, inside)
    assert_hashed_and_sent(far / "lab/deep/values.py")
    assert "mine" not in sys.modules


def test_a_folder_that_the_file_adds_comes_first_and_leaves_the_path_again(far, tmp_path):
    write(far / "lab.py", "VALUE = 0")
    method(f"sys.path.insert(0, '{tmp_path}/added')", "from lab import VALUE")
    assert_hashed_and_sent(tmp_path / "added/lab.py")
    assert str(tmp_path / "added") not in sys.path


def test_an_editable_install_with_a_finder(tmp_path, monkeypatch):
    class Finder:
        def find_spec(self, name, path, target=None):
            return spec_from_file_location(name, tmp_path / "src/__init__.py") if name == "lab" else None

    write(tmp_path / "src/__init__.py", "")
    write(tmp_path / "lab.egg-info/top_level.txt", "src\n")
    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path, Finder()])
    method(inside="from lab.values import VALUE")
    assert_hashed_and_sent(tmp_path / "src/values.py")
    write(tmp_path / "src/values.py", "VALUE = 3")
    shutil.move("mine.py", tmp_path / "src")
    assert tiny.result(TRIAL | {"method": "lab.mine:Mine"}).metrics["value"] == 3


def test_a_zip_archive(tmp_path, monkeypatch):
    with ZipFile(tmp_path / "lab.zip", "w") as archive:
        archive.writestr("lab.py", "VALUE = 1")
    monkeypatch.syspath_prepend(tmp_path / "lab.zip")
    method("from lab import VALUE")
    assert [source.name for source in resolve(TRIAL).code.sources] == ["lab", "mine"]


def test_what_this_process_has_imported_neither_hides_a_file_nor_is_disturbed(far):
    write(far / "lab.py", "VALUE = 0")
    before = importlib.import_module("lab")
    method("VALUE = importlib.import_module('LAB'.lower()).VALUE")
    assert_hashed(far / "lab.py")
    assert sys.modules["lab"] is before


def test_a_package_reads_its_data_and_lists_its_modules(far):
    write(far / "lab/factor.txt", "1")
    write(
        far / "lab/__init__.py",
        """
        import importlib.resources, pathlib, pkgutil
        [found] = [importlib.import_module(f"lab.{each.name}") for each in pkgutil.iter_modules(__path__)]
        VALUE = found.VALUE * int(pathlib.Path(__file__).with_name("factor.txt").read_text())
        VALUE *= int(pkgutil.get_data("lab", "factor.txt"))
        VALUE *= int(importlib.resources.files("lab").joinpath("factor.txt").read_text())
        """,
    )
    method("from lab import VALUE")
    assert_hashed(far / "lab/plugin.py")


def test_a_file_that_is_run_by_its_path_is_hashed_and_must_stay_as_it_was(far):
    method(f"VALUE = runpy.run_path('{far}/values.py')['VALUE']")
    assert_hashed(far / "values.py")
    config = resolve(TRIAL)
    tiny.run_trial(config, 0, tiny.data_for(config))
    write(far / "values.py", "VALUE = 333")
    with pytest.raises(InputError, match=r"values\.py is not in the trial's id.* has changed since"):
        tiny.run_trial(config, 0, tiny.data_for(config))


def test_a_compiled_module_is_hashed_and_must_stay_as_it_was(far):
    original = (
        find_spec("_heapq").origin
        if "_heapq" not in sys.builtin_module_names
        else find_spec("psutil._psutil_linux").origin
    )
    name = Path(original).name.partition(".")[0]
    write(far / "lab/__init__.py", f"from . import {name}\nVALUE = 1")
    copy = Path(shutil.copy(original, far / "lab" / f"{name}{EXTENSION_SUFFIXES[0]}"))
    method("from lab import VALUE")
    before, sent = tiny.result(TRIAL).trial_id, pickle.dumps(resolve(TRIAL))
    content = copy.read_bytes()
    copy.unlink()
    copy.write_bytes(content + b"\0")
    assert tiny.result(TRIAL).trial_id != before
    worker = [sys.executable, "-c", "import pickle, sys; pickle.load(sys.stdin.buffer)"]
    assert b"is not in the trial's id" in subprocess.run(worker, input=sent, capture_output=True).stderr


@pytest.mark.parametrize(
    "inside",
    [
        "VALUE = importlib.import_module('LAB'.lower()).VALUE",
        "VALUE = runpy.run_path('../far/lab.py')['VALUE']",
        "VALUE = 0\n        try: importlib.import_module('LAB'.lower())\n        except Exception: pass",
    ],
)
def test_a_file_that_the_plan_could_not_know_does_not_run(far, inside):
    write(far / "lab.py", "VALUE = 1\nopen('ran', 'w').close()")
    method(inside=inside)
    with pytest.raises(InputError, match=r"lab\.py is not in the trial's id.* import statement"):
        tiny.result(TRIAL)
    assert not Path("ran").exists()


COUNTED = """
    with open("imports", "a") as file:
        file.write("x")
    VALUE = 1
"""
NET = """
    import lab, torch
    def build(): return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, 4))
"""


def plan(trial, **grid):
    return make_plan(open_sweep(sweep_of(trial, grid=grid), [], None), None)


def test_a_package_from_elsewhere_is_imported_once_in_a_process(far):
    write(far / "lab/__init__.py", COUNTED)
    method("from lab import VALUE")
    write("net.py", NET)
    plan(tiny.on("net:build", DOMAINS), method=["mine:Mine", "er"], precision=["fp32", "tf32"])
    assert [tiny.result(TRIAL).metrics["value"] for _ in range(2)] == [1, 1]
    importlib.import_module("lab")
    assert Path("imports").read_text() == "x"


def test_also_if_a_script_has_imported_it_first(far):
    write(far / "lab.py", COUNTED)
    method("from lab import VALUE")
    imports = "import lab, seqml.protocols.resolving as r"
    script = f"import sys; sys.path.append('{far}'); {imports}; r.resolve({TRIAL})"
    time.sleep(1.1)  # A process's start is known to a second.
    subprocess.run([sys.executable, "-c", script], check=True)
    assert Path("imports").read_text() == "x"


def test_the_plan_and_a_worker_each_import_a_nearby_module_once():
    write("lab.py", COUNTED)
    write("net.py", NET)
    [(job, _), _] = plan(tiny.on("net:build", DOMAINS), method=["sequential", "er"]).fixed()
    assert Path("imports").read_text() == "x"
    tiny.run_trial(job.config, 0, job.datasets)
    assert Path("imports").read_text() == "xx"


def test_a_rehearsal_leaves_the_weights_that_a_module_holds(far):
    write(
        far / "lab.py", "from torch.nn import *\nNET = Sequential(Flatten(), Linear(192, 4), BatchNorm1d(4))"
    )
    write("net.py", "import lab\ndef build(k: int = 0): return lab.NET")
    jobs = plan(tiny.on("net:build", DOMAINS), **{"backbone.k": [1, 2]}).fixed()
    assert len({job.config.plugins.loaded for job, _ in jobs}) == 1


def test_an_edit_reaches_a_trial_through_a_module_that_was_imported_once(far):
    write(far / "lab/__init__.py", "from deeper import VALUE")
    method("from lab import VALUE")
    for file in (far / "deeper.py", Path("deeper.py")):
        assert_hashed(file)


def test_a_package_that_computes_names_counts_whole(far):
    write(far / "lab/__init__.py", "import importlib\ndef get(n): return importlib.import_module(f'lab.{n}')")
    write(far / "lab/deep/__init__.py", "")
    method("import lab", "VALUE = lab.get('deep.values').VALUE")
    assert_hashed_and_sent(far / "lab/deep/values.py")


@pytest.mark.parametrize("content", [b"print 'old'", b"x = '\xe9'", b"x = 1\0", b"import absent\nx = '\\d'"])
def test_a_broken_file_that_never_runs_does_no_harm(far, content):
    write(far / "lab/__init__.py", "VALUE = 1\ndef unused(): from lab import old")
    (far / "lab/old.py").write_bytes(content)
    method("from lab import VALUE")
    assert tiny.result(TRIAL).metrics["value"] == 1


def install(folder, version, text=""):
    """As `pip install --target` leaves it."""
    write(folder / "lab/__init__.py", f"VALUE = 1\n{text}")
    write(folder / "Lab_Tools-1.dist-info/METADATA", f"Name: Lab_Tools\nVersion: {version}\n")
    write(folder / "Lab_Tools-1.dist-info/RECORD", "lab/__init__.py,,\n")


def test_a_library_is_not_hashed_but_its_version_is_recorded_and_parts_the_stages(far):
    method(inside="from lab import VALUE")
    install(far, "1.0")
    config, first = resolve(TRIAL), tiny.result(TRIAL)
    install(far, "2.0", "# edited")
    second = tiny.result(TRIAL)
    assert first.trial_id == second.trial_id
    assert [each.provenance["versions"]["lab-tools"] for each in (first, second)] == ["1.0", "2.0"]
    assert first_stage(config) != first_stage(resolve(TRIAL))

    def stages():
        saved, stored = [], StoredStages(wanted=[first_stage(config)])
        checkpoints = tiny.Checkpoints(1e9, print, print, stages=stored, share=saved.append)
        tiny.run_trial(config, 0, tiny.data_for(config), checkpoints=checkpoints)
        return {each.name for each in saved}

    assert not stages()  # on a worker with another version than the plan's
    install(far, "1.0")
    assert stages()


def test_code_that_a_library_fetches_for_itself_runs(tmp_path):
    write(tmp_path / "hub/hubconf.py", "from hub_values import VALUE\ndef value(): return VALUE")
    write(tmp_path / "hub/hub_values.py", "VALUE = 4")
    method("import torch", f"VALUE = torch.hub.load('{tmp_path}/hub', 'value', source='local')")
    assert tiny.result(TRIAL).metrics["value"] == 4
    del sys.modules["hub_values"]
