"""A trial stores what it trained."""

import json
from pathlib import Path

import pytest
import safetensors.torch
import torch

import tune
from tests import tiny
from tests.seqml.checkpoints.test_sharing import BASE, shelf  # noqa: F401
from tests.tune.sweeps import run_here

ADAPTED = """
import torch
def net():
    base = torch.nn.Linear(192, 2000).requires_grad_(False)
    base.load_state_dict(torch.load("base.pt"))
    return torch.nn.Sequential(torch.nn.Flatten(), base, torch.nn.ReLU(), torch.nn.Linear(2000, 3))
"""
FROZEN_BYTES = 4 * 192 * 2000
TRIAL = {
    "protocol": "domains",
    "domains": ["synthetic-shapes", "synthetic-textures"],
    "backbone": "adapted:net",
}
TRIAL |= {"image_size": 8, "steps": 2, "eval_tasks": 2, "ways": 2, "shots": 1, "queries": 2, "meta_batch": 1}


def size(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


@pytest.fixture
def adapted(out, no_report, monkeypatch):
    monkeypatch.setattr("tune.execution.trial_queue.run_on_ray", run_here)
    monkeypatch.syspath_prepend(out.parent)
    Path("adapted.py").write_text(ADAPTED)
    torch.save(base := torch.nn.Linear(192, 2000).state_dict(), "base.pt")
    return base


def test_frozen_weights_are_kept_once_in_a_store_and_go_with_its_last_model(adapted, out):
    sweep = {"name": "a", "trial": TRIAL, "grid": {"method": ["independent", "lwf"]}, "seeds": 2}
    trials = tune.sweep(sweep).trials
    assert FROZEN_BYTES < size(out / "files") < 1.01 * FROZEN_BYTES
    assert size(out / "trials") + size(out / "stages") < len(trials) * FROZEN_BYTES / 4
    torch.save(torch.nn.Linear(192, 2000).state_dict(), "base.pt")
    model = tune.load_model(trials.trial_id[0], domain=0)
    right = [(model.predict(*episode) == labels).mean() for *episode, labels in model.episodes()]
    scores = json.loads((out / "trials" / trials.trial_id[0] / "scores.json").read_text())
    assert model.backbone[1].weight.equal(adapted["weight"])
    assert 100 * sum(right) / 2 == pytest.approx(scores["matrix"][-1][0])


def test_gc_and_export_keep_frozen_weights_while_a_sweep_keeps_weights(adapted, cli, out, monkeypatch):
    monkeypatch.setattr("tune.execution.trial_queue.run_on_ray", run_here)
    sweep = {"name": "a", "trial": TRIAL, "seeds": 1}
    (trial_id,) = tune.sweep(sweep).trials.trial_id
    assert cli("gc", "--yes").code == cli("export", "a", "copy").code == 0
    assert tune.load_model(trial_id, "copy").backbone[1].weight.equal(adapted["weight"])
    (frozen,) = Path("copy").glob("files/*/*")
    frozen.write_bytes(frozen.read_bytes()[:-1])
    with pytest.raises(ValueError, match="frozen weights, is missing or damaged"):
        tune.load_model(trial_id, "copy")
    tune.sweep(sweep | {"name": "b", "keep": "none"})
    assert cli("remove", "a").code == cli("gc", "--yes").code == 0
    assert size(out / "files") == 0


def test_frozen_weights_that_a_method_changes_are_saved_and_its_snapshots_keep_theirs(adapted, tmp_path):
    text = """
    class Mine(seqml.Method):
        def setup(self):
            self.first, self.batch = self.snapshot(), self.sample(1, stream="method")
            self.logits_then = self.first.logits(self.batch)
        def end_domain(self):
            self.network.module[1].weight.data.mul_(2)
        def metrics(self):
            return {"kept": self.first.logits(self.batch).equal(self.logits_then)}
    """
    result = tiny.run_and_resume(tiny.on("adapted:net", tiny.own_method(tmp_path, text)) | {"image_size": 8})
    assert result.metrics["kept"]
    assert safetensors.torch.load(result.frozen_weights)["trunk.1.weight"].equal(8 * adapted["weight"])


@pytest.mark.parametrize("method", ["sequential", "independent", {"name": "ewc", "fisher_tasks": 1}])
def test_the_stages_of_a_trial_grow_with_its_domains_and_not_with_their_square(shelf, tmp_path, method):  # noqa: F811
    def stored(count):
        settings = BASE | {"method": method, "filters": 32, "steps": 1, "eval_tasks": 1, "score_every": 99}
        shelf.run(settings | {"domains": [f"d{number}" for number in range(count)]})
        return size(tmp_path / "runs/stages")

    four, eight, twelve = stored(4), stored(8), stored(12)
    assert twelve - eight < 1.1 * (eight - four)
