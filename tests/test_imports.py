"""Who may import what: trials know nothing of sweeps, and nothing loads Ray or torch until it must."""

import ast
import json
import subprocess
import sys
from pathlib import Path

import pytest

import tune
from tests.sweeps.support import TASKS, Runner, sweep_of

ROOT = Path(__file__).parent.parent
HEAVY = {"ray", "torch", "optuna", "scipy.optimize"}


def importers(package, banned):
    found = set()
    for path in (ROOT / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom) and not node.level:
                names = [node.module]
            if banned & {name.partition(".")[0] for name in names}:
                found.add(path.relative_to(ROOT))
    return found


def loaded_by(*arguments):
    run = subprocess.run([sys.executable, "-X", "importtime", *arguments], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr[-2000:]
    modules = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "seqml.errors" in modules
    return modules


def test_trials_know_nothing_of_sweeps():
    assert not importers("seqml", {"ray", "optuna", "tune"})


def test_only_the_runner_imports_ray():
    assert {path.parts[:2] for path in importers("tune", {"ray"})} == {("tune", "runner")}


@pytest.mark.parametrize("arguments", [["-m", "tune", "--help"], ["-c", "import seqml, tune"]])
def test_help_and_imports_are_light(arguments):
    assert not loaded_by(*arguments) & (HEAVY | {"pandas"})


def test_a_stored_sweep_needs_neither_ray_nor_torch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tune.feed.run_on_ray", Runner())
    block_lr = {"protocol": "domains", "domains": ["synthetic-shapes"], "method": "block-lr"}
    Path("s.yaml").write_text(json.dumps(sweep_of(TASKS, variants={"a": {}, "b": block_lr}, seeds=2)))
    tune.sweep("s.yaml")
    for command in (["sweep", "s.yaml"], ["sweep", "s.yaml", "--dry-run"], ["table", "s"]):
        assert not loaded_by("-m", "tune", *command) & HEAVY
