import gc
import json
import os
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tune.execution.garbage import collect_less

# The tests' tensors are tiny: more threads only spin, and badly so on a busy machine.
os.environ["OMP_NUM_THREADS"] = "1"

# A background job ignores Ctrl-C, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

collect_less()

REAL_DATA = os.environ.get("SEQML_DATA")


def pytest_collection_modifyitems(items):
    """The longest first, so that the workers end together: a `story` starts Ray several times."""
    items.sort(key=lambda item: ("story" not in item.fixturenames, not item.get_closest_marker("ray")))
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    """Keep the tests away from the user's cache, data, results and server."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SEQML_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
        for name in ("SEQML_DATA", "SEQML_OUT", "SEQML_SERVER", "SEQML_TOKEN"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="session", autouse=True)
def no_waiting_for_the_disk():
    """Only a power cut could tell. Commands in other processes still wait."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", os.fstat)
        yield


@pytest.fixture
def no_report(monkeypatch):
    """Drawing would take longer than most tests' sweeps."""
    monkeypatch.setattr("tune.execution.controller.write_report", lambda tables, unless_current: None)


@pytest.fixture(scope="session")
def real_data():
    if not REAL_DATA:
        pytest.skip("SEQML_DATA is not set")
    return Path(REAL_DATA).resolve()


@pytest.fixture
def runner(monkeypatch, no_report):
    from tests.tune.sweeps import Runner

    runner = Runner()
    monkeypatch.setattr("tune.execution.trial_queue.run_on_ray", runner)
    return runner


@pytest.fixture
def out(tmp_path, monkeypatch):
    """The default store, in an empty working directory."""
    monkeypatch.chdir(tmp_path)
    return tmp_path / "runs"


@pytest.fixture
def cli(out, runner, monkeypatch, capsys):
    """Runs `seqml ...` in this process. A mapping among the arguments is saved as a sweep file."""
    from tune.cli import main

    monkeypatch.setenv("COLUMNS", "80")

    def saved(argument):
        if not isinstance(argument, dict):
            return str(argument)
        (out.parent / "file.yaml").write_text(json.dumps(argument))
        return "file.yaml"

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["seqml", *map(saved, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        captured = capsys.readouterr()
        return SimpleNamespace(code=stop.value.code, out=captured.out, err=captured.err)

    run.runner = runner
    return run


@pytest.fixture(scope="session")
def pretrained(tmp_path_factory):
    """The folder of a tiny pretrained ResNet."""
    from tests import tiny

    tiny.save_pretrained(folder := tmp_path_factory.mktemp("pretrained"))
    return folder


@pytest.fixture(scope="session")
def text_model(tmp_path_factory):
    """The folder of a tiny text encoder."""
    from tests import tiny

    tiny.save_text_model(folder := tmp_path_factory.mktemp("text_model"))
    return folder


@pytest.fixture
def examples(monkeypatch):
    """The files of examples/ can be named."""
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "examples")
