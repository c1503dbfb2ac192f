import json
import sys
from types import SimpleNamespace

import pytest

from tests.sweeps.support import Runner
from tune.cli import main


@pytest.fixture
def runner(monkeypatch, no_report):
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
