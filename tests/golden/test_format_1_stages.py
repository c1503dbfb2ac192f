"""A store with pins and stages that release 0.1.0 wrote, with its sweep files and what it computed from them.

No correction concerns `current` or `tasks`, and one concerns each trial of `corrected`. `interrupted` has
four checkpoints. The archive is never made again.
"""

import json
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tune
from seqml import InputError
from tests import tiny
from tests.tune.sweeps import run_here, stored

FINISHED = ("current", "tasks", "corrected")


@pytest.fixture(autouse=True)
def released(out, monkeypatch):
    with tarfile.open(Path(__file__).with_name("format-1-stages.tar.gz")) as archive:
        archive.extractall(out.parent, filter="data")
    monkeypatch.setattr("seqml.runtime.revisions.edits", lambda: None)  # another test asks for the seal
    monkeypatch.setattr("seqml.runtime.provenance.edits", lambda: None)


@pytest.mark.parametrize("name", FINISHED)
def test_its_tables_and_models_are_as_they_were(out, name):
    trials, then = tune.load(name).trials, pd.read_csv(out / "sweeps" / name / "trials.csv")
    assert trials["acc"].tolist() == pytest.approx(then["acc"].tolist())
    expected = json.loads(Path("expected/embeddings.json").read_text())
    images = np.random.RandomState(0).randint(256, size=(6, 8, 8, 3)).astype(np.uint8)
    for trial_id in trials["trial_id"]:
        tiny.close(tune.load_model(trial_id, domain=0).embed(images), expected[trial_id], 1e-4)


def test_only_what_was_corrected_is_stale(runner):
    for name in ("current", "tasks"):
        tune.sweep(f"{name}.yaml")
    assert not runner.jobs
    with pytest.raises(InputError, match="backbone statistics is corrected in revision 2"):
        tune.sweep("corrected.yaml")


def test_its_checkpoints_resume(out, no_report, monkeypatch):
    monkeypatch.setattr("tune.execution.trial_queue.run_on_ray", run_here)
    trials, then = tune.sweep("interrupted.yaml").trials, pd.read_csv("expected/interrupted.csv")
    assert all(stored(out, trial_id)["provenance"]["resumed"] for trial_id in trials["trial_id"])
    # Another processor may round a query or two the other way.
    assert trials["acc"].tolist() == pytest.approx(then["acc"].tolist(), abs=2.6)
