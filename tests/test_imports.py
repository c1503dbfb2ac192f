"""Nothing loads Ray or torch until it must. Who may import what is a contract of `make lint`."""

import json
from pathlib import Path

import pytest

import tune
from tests.tune.processes import HEAVY, loaded_by, loaded_by_commands
from tests.tune.sweeps import TASKS, Runner, sweep_of


@pytest.mark.parametrize("arguments", [["-m", "tune", "--help"], ["-c", "import seqml, tune"]])
def test_help_and_imports_are_light(arguments):
    assert not loaded_by(*arguments) & (HEAVY | {"pandas"})


def test_a_stored_sweep_needs_neither_ray_nor_torch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tune.execution.trial_queue.run_on_ray", Runner())
    block_lr = {"protocol": "domains", "domains": ["synthetic-shapes"], "method": "block-lr"}
    Path("s.yaml").write_text(json.dumps(sweep_of(TASKS, variants={"a": {}, "b": block_lr}, seeds=2)))
    tune.sweep("s.yaml")
    assert not loaded_by_commands("sweep s.yaml", "sweep s.yaml --dry-run", "table s") & HEAVY
