"""When a sweep passes over what is stored: under --fresh, for the sake of weights, and after they change."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import tune
from seqml import InputError
from tests import tiny
from tests.tune.sweeps import DOMAINS, rewrite, scripted, sweep_of
from tune.execution.trial_queue import TrialQueue
from tune.storage import files

LOADER = """
import torch
from torch import nn

def build(path: str = "weights.pt"):
    net = nn.Sequential(nn.Flatten(), nn.Linear(192, 4), nn.Linear(4, 4), nn.LayerNorm(4))
    if path:
        net[1].load_state_dict(torch.load(path))
    return net
"""
LOADING = tiny.on("loader:build", DOMAINS)


def interrupt(steps, sweep, checkpoints, **options):
    saved, save = [], TrialQueue.saved

    def stopping(queue, job, checkpoint):
        save(queue, job, checkpoint)
        saved.append(job)
        if len(saved) == checkpoints:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TrialQueue, "saved", stopping)
        steps(sweep, **options)


def acc(name):
    return tune.load(name).trials["acc"].tolist()


def scoring(value):
    return lambda job: scripted(job, [[value], [value, value]])


@pytest.mark.parametrize("keep", ["stages", "none"])
def test_a_fresh_run_uses_no_stored_stage_or_score_and_leaves_none_for_later_sweeps(steps, out, keep):
    grid = {"method": ["sequential", "er"]}
    assert steps(sweep_of(grid=grid)) == 8
    right = acc("s")
    for path in out.glob("stages/*/*.json"):
        path.write_bytes(files.encode_checked({"scores": dict.fromkeys(files.read(path)["scores"], 1.0)}))
    assert steps(sweep_of(grid=grid, keep=keep), fresh=True) == 8
    assert acc("s") == right
    later = sweep_of(DOMAINS | {"forward": True}, grid=grid) | {"name": "later"}
    assert (steps(later) == 0) == (keep == "stages")
    assert acc("later") == right


def test_a_fresh_run_supersedes_results_and_leaves_other_tables(cli):
    cli.runner.trial = scoring(10.0)
    for name in ("s", "other"):
        cli("sweep", sweep_of(), "--name", name)
    assert "0 stored, 1 to run" in cli("sweep", sweep_of(), "--fresh", "--dry-run").out
    assert "leave out --stale" in cli("sweep", sweep_of(), "--fresh", "--stale", "reuse").err
    cli.runner.trial = scoring(20.0)
    assert cli("sweep", sweep_of(keep="none"), "--fresh").code == 0
    cli.runner.trial = scoring(30.0)
    cli("sweep", sweep_of(), "--name", "other")
    cli("sweep", sweep_of(keep="none"), "--name", "later")
    cli("sweep", sweep_of(), "--name", "with weights")
    cli("gc", "--yes")
    names = ("s@1", "other", "s", "later", "with weights")
    assert [acc(name)[0] for name in names] == [10, 10, 20, 20, 30]


def test_an_interrupted_fresh_run_stays_fresh_until_it_has_finished(steps, capsys):
    sweep = sweep_of(seeds=3, keep="final")
    steps(sweep)
    interrupt(steps, sweep, 2, fresh=True)
    assert tune.load("s").trials["status"].tolist() == ["done", "pending", "pending"]
    assert steps(sweep) == 2 + 4
    assert "unfinished run with --fresh" in capsys.readouterr().err
    steps(sweep_of(seeds=[3]) | {"name": "other"})
    assert steps(sweep | {"seeds": 4}) == 0
    interrupt(steps, sweep, 1, fresh=True)
    assert steps(sweep, fresh=True) == 12


def test_a_fresh_search_takes_over_no_recorded_point(runner, out):
    sweep = sweep_of(search={"sampler": "random", "trials": 2, "space": {"lr": {"low": 0.1, "high": 0.2}}})
    proposed = tune.sweep(sweep).points["lr"].tolist()
    record = files.read(path := out / "sweeps/s/manifest.json")
    record["cells"][0]["search"]["points"][0]["values"]["lr"] = 0.125
    path.write_bytes(files.encode_checked(record))
    assert 0.125 in tune.sweep(sweep).points["lr"].tolist()
    assert tune.sweep(sweep, fresh=True).points["lr"].tolist() == proposed


@pytest.mark.parametrize("name", ["s", "other"])
def test_a_sweep_that_keeps_weights_gets_them_after_one_that_kept_none(steps, capsys, name):
    steps(sweep_of(keep="none"))
    before = tune.load("s").trials
    interrupt(steps, sweep_of(keep="final") | {"name": name}, 1)
    assert steps(sweep_of(keep="final") | {"name": name}) == 2
    assert "1 trial of this sweep without weights" in capsys.readouterr().err
    tune.load_model(before.trial_id[0])
    assert tune.load("s@1" if name == "s" else "s").trials.equals(before)


def test_also_if_that_one_finishes_the_trial_while_it_runs(runner, out, capsys):
    def meanwhile(job):
        runner.trial = scripted
        tune.sweep(sweep_of(seeds=[1], keep="none") | {"name": "light"})
        return scripted(job)

    runner.trial = meanwhile
    tune.sweep(sweep_of(seeds=2))
    assert len([*out.glob("trials/*/weights.safetensors")]) == 2
    assert "runs again: its stored result has no weights" in capsys.readouterr().err


def test_weights_that_gc_took_come_back_but_not_those_deleted_by_hand(cli, out):
    cli("sweep", sweep_of())
    cli("sweep", sweep_of(keep="none"))
    cli("remove", "s@1")
    cli("gc", "--yes")
    cli("sweep", sweep_of())
    [weights] = out.glob("trials/*/weights.safetensors")
    weights.unlink()
    cli("sweep", sweep_of())
    assert len(cli.runner.jobs) == 2


def test_a_model_outlasts_a_later_result_without_weights(steps):
    steps(sweep_of())
    steps(sweep_of(keep="none") | {"name": "light"}, fresh=True)
    tune.load_model(tune.load("s").trials.trial_id[0])


def save_weights(seed, scale=1.0):
    Path("loader.py").write_text(LOADER)
    weight = torch.randn(4, 192, generator=torch.Generator().manual_seed(seed))
    torch.save({"weight": weight * scale, "bias": torch.zeros(4)}, "weights.pt")


def test_nothing_is_reused_once_a_backbone_loads_other_weights(steps, out, capsys):
    sweep = sweep_of(LOADING, seeds=2)
    save_weights(0)
    interrupt(steps, sweep, 2)
    ids = tune.load("s").trials.trial_id.tolist()
    save_weights(1)
    assert steps(sweep) == 8
    assert capsys.readouterr().err.count("the weights that its backbone loads have changed") == 2
    assert tune.load("s").trials.trial_id.tolist() == ids
    save_weights(1)
    assert steps(sweep) == steps(sweep_of(LOADING | {"eval_tasks": 1}) | {"name": "other"}) == 0


def test_an_array_that_a_backbone_loads_counts_as_its_weights(steps):
    Path("arrays.py").write_text(
        "import numpy as np, torch\n"
        "def net():\n"
        "    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, 4))\n"
        "    module.kept = [np.load('table.npy')]\n"
        "    return module\n"
    )
    for start, computed in ((0, True), (0, False), (1, True)):
        np.save("table.npy", np.arange(start, start + 3))
        assert bool(steps(sweep_of(LOADING | {"backbone": "arrays:net"}))) == computed


def test_a_worker_refuses_other_weights_than_the_plans_but_not_other_rounding(runner, out):
    save_weights(0)
    tune.sweep(sweep_of(LOADING))
    [job] = runner.jobs
    save_weights(0, 1 + 1e-7)
    assert tiny.run_trial(job.config, 0, job.datasets).status == "done"
    save_weights(0, 1.001)
    with pytest.raises(InputError, match="loads other weights here than when the sweep was planned"):
        tiny.run_trial(job.config, 0, job.datasets)


def test_the_layers_of_a_hubs_model_count_with_its_weights(runner, out):
    Path("hub").mkdir()
    Path("net.py").write_text(
        "import torch\ndef build(): return torch.hub.load('hub', 'Net', source='local')"
    )
    for factor in (1, 1, 22):
        Path("hub/hubconf.py").write_text(
            f"import torch\nclass Net(torch.nn.Module):\n  def forward(_, x): return {factor} * x.flatten(1)"
        )
        tune.sweep(sweep_of(tiny.on("net:build", DOMAINS)))
    assert len(runner.jobs) == 2


def test_a_result_without_a_record_of_them_is_stale_only_if_the_backbone_loads_any(runner, out):
    save_weights(0)
    for trial_id in tune.sweep(sweep_of(LOADING, grid={"backbone.path": ["", "weights.pt"]})).trials.trial_id:
        rewrite(out, trial_id, lambda record: record["provenance"].pop("loaded"))
    with pytest.raises(InputError, match="1 trial: the weights that its backbone loaded were not recorded"):
        tune.sweep(sweep_of(LOADING, grid={"backbone.path": ["", "weights.pt"]}))


def test_an_edit_to_a_package_elsewhere_outlives_no_stage(steps, out, tmp_path, monkeypatch):
    (tmp_path / "far").mkdir()
    monkeypatch.syspath_prepend(tmp_path / "far")
    method = "import seqml, lab\nclass Mine(seqml.Method):\n    def steps(self): return lab.STEPS\n"
    for count in (1, 3):
        (tmp_path / "far/lab.py").write_text(f"STEPS = {count}")
        Path("mine.py").write_text(f"{method}# {count}")
        assert steps(sweep_of(DOMAINS | {"method": "mine:Mine"})) == 2 * count
        shutil.rmtree(out / "trials")
