"""`seqml rerun`."""

import json
import shutil
from pathlib import Path

import pytest

import tune
from seqml.plugins.registry import BUILT_IN
from tests import tiny
from tests.seqml.data import makers
from tests.seqml.methods.test_every_method import QUICK
from tests.tune.sweeps import DOMAINS, TASKS, real, rewrite, scripted, stored, sweep_of
from tune.execution.rerun import compare
from tune.storage.store import Store
from tune.storage.stored_trial import find

SLOWER = """
import seqml

class Slower(seqml.Method):
    def update_trunk(self, gradient):
        self.descend("trunk", self.trunk, gradient, 1e-4)
"""


@pytest.fixture
def store(out, runner):
    """Runs a trial into the store, and gives its id."""
    runner.trial = real

    def run(trial, folder=".", **options):
        Path(folder, "s.yaml").write_text(json.dumps(sweep_of(trial, seeds=[3])))
        return tune.sweep(Path(folder, "s.yaml"), **options).trials["trial_id"][0]

    return run


TRIALS = {
    "tasks": TASKS,
    "growing": TASKS | {"labels": "growing", "ways": 2, "score_every": 2},
    "diverged": TASKS | {"inner_lr": 1e38},
    "anil": DOMAINS | {"learner": "anil"},
    **{
        name: tiny.applying(DOMAINS | {"method": {"name": name, **QUICK.get(name, {})}})
        for name in BUILT_IN["method"]
    },
}


@pytest.mark.parametrize("name", TRIALS)
def test_a_stored_trial_is_identical_and_the_store_is_left_alone(cli, out, store, name):
    trial_id = store(TRIALS[name])
    before = {path: path.stat().st_mtime_ns for path in out.rglob("*")}
    done = cli("rerun", trial_id)
    assert (done.code, done.out) == (0, f"Trial {trial_id} is identical.\n")
    assert {path: path.stat().st_mtime_ns for path in out.rglob("*")} == before


def test_one_changed_bit_is_found_and_absent_weights_are_named(cli, out, store):
    trial_id = store(DOMAINS)
    weights = out / "trials" / trial_id / "weights.safetensors"
    content = weights.read_bytes()
    weights.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    done = cli("rerun", trial_id[:6])
    assert done.code == 1
    assert done.out.splitlines()[1:] == ["  weights.safetensors differs", "Its provenance is the same."]
    weights.unlink()
    done = cli("rerun", trial_id)
    assert done.code == 0
    assert done.out.splitlines()[1:] == ["Not in the store, so not compared:", "  weights.safetensors"]


def test_what_differs_in_the_figures_and_the_provenance_is_listed(cli, out, store):
    def elsewhere(record):
        record["metrics"]["acc"] = 99.5
        record["provenance"]["versions"]["torch"] = "1.0\x1b[2J"
        record["provenance"]["resumed"] = [{"at": 0.25, "device": "H100"}, {"at": 0.5}]

    trial_id = store(DOMAINS)
    acc = stored(out, trial_id)["metrics"]["acc"]
    rewrite(out, trial_id, elsewhere)
    done = cli("rerun", trial_id)
    verdict, figure, heading, version, device = done.out.splitlines()
    assert (done.code, verdict) == (1, f"Trial {trial_id} is different:")
    assert (figure, heading) == (f"  acc: was 99.5, now {acc}", "Its provenance differs:")
    assert version.startswith(r"  versions.torch: was 1.0\x1b[2J, now 2.")
    assert device == "  up to its break at 25%, device: was H100, now cpu"


def test_the_stored_number_of_threads_is_used_unless_another_is_given(cli, out, store):
    trial_id = store(DOMAINS)
    rewrite(out, trial_id, lambda record: record["provenance"].update(threads=2))
    assert "threads" not in cli("rerun", trial_id).out
    assert "  threads: was 2, now 1" in cli("rerun", trial_id, "--threads=1").out


def test_other_images_under_the_same_name_are_noticed(cli, store, tmp_path):
    for folder in ("old", "new"):
        for split in ("train", "val", "test"):
            classes = [f"{folder}-{split}-{number}" for number in range(5)]
            makers.write(tmp_path / folder / "mine" / split, makers.class_files(classes, count=3))
    trial_id = store(DOMAINS | {"domains": ["mine"]}, data="old")
    assert cli("rerun", trial_id, "--data=old").code == 0
    done = cli("rerun", trial_id, "--data=new")
    assert (done.code, "  data.mine: was " in done.out) == (1, True)
    assert cli("rerun", trial_id).code == 2


def test_the_stores_copy_of_a_method_runs_only_on_request(cli, out, store):
    Path("lab").mkdir()
    Path("lab/slower.py").write_text(SLOWER)
    trial_id = store(DOMAINS | {"method": "slower:Slower"}, "lab")
    [copy] = (out / "methods").iterdir()
    done = cli("rerun", trial_id)
    assert (done.code, "there is no slower.py" in done.err, f"--method-dir {copy}" in done.err) == (
        2,
        True,
        True,
    )
    Path("lab/slower.py").write_text(SLOWER.replace("1e-4", "1e-2"))
    done = cli("rerun", trial_id, "--method-dir=lab")
    assert (done.code, "  method_source: was" in done.out, str(copy) in done.out) == (1, True, True)
    assert cli("rerun", trial_id, "--method-dir", copy).out == f"Trial {trial_id} is identical.\n"


def test_a_failure_is_shown_with_its_traceback_or_found_to_be_gone(cli, runner, store):
    runner.trial = lambda job: scripted(job, status="failed")
    done = cli("rerun", store(DOMAINS))
    assert done.code == 1
    assert "  status: was failed, now done\n  error: was it broke, now none" in done.out
    Path("slower.py").write_text(SLOWER.replace("1e-4", "1 / (1 - self.domain)"))
    done = cli("rerun", store(DOMAINS | {"method": "slower:Slower"}))
    assert (done.code, 'slower.py", line 6' in done.err) == (1, True)
    assert "fails. The stored one failed with it broke" in done.out


def test_ids_that_name_no_one_whole_result_are_refused(cli, out, store):
    trial_id = store(DOMAINS)
    twin = trial_id[:8] + ("0" if trial_id[8] != "0" else "1") * 8
    shutil.copytree(out / "trials" / trial_id, out / "trials" / twin)
    (out / "trials" / twin / "result.json").write_text("{")
    for given, message in {
        "../sweeps/s": "is not a trial's id",
        "*": "is not a trial's id",
        "f" * 16: "There is no result",
        trial_id[:8]: "begins the ids of 2 trials",
        twin: "is damaged",
    }.items():
        done = cli("rerun", given)
        assert (done.code, message in done.err) == (2, True)


def test_a_fit_that_was_stored_for_no_decay_is_no_difference_but_another_tau_is(cli, out, store, runner):
    def rerun(curve, **figures):
        matrix = [[float(value)] * length for length, value in enumerate(curve, 1)]
        runner.trial = lambda job: scripted(job, matrix)
        trial_id = store(TASKS | {"eval_length": len(curve)})
        rewrite(out, trial_id, lambda record: record["metrics"].update(figures))
        return compare(find(Store(out), trial_id), runner.trial(runner.jobs[-1])).result

    assert rerun([20, 20, 20, 40, 42, 41, 40, 39], tau=96.5, tau_amplitude=13.0, tau_rmse=7.0) == []
    [difference] = rerun([80, 65, 55, 48, 43, 40], tau=96.5)
    assert difference.startswith("tau: was 96.5")
