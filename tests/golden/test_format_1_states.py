"""The checkpoints and stages of release 0.1.0 are gone on from.

Beside the store of test_format_1_stages.py there is one of the sweep `states`, whose methods hold snapshots,
an optimiser and gradients. `checkpoints` has one from the second domain of each of its trials. The archive is
never made again.
"""

import json
import os
import shutil
import tarfile
from pathlib import Path

import pytest
import safetensors.torch
import torch

import tune
from seqml.protocols.domains.loop import Domains
from seqml.protocols.tasks.loop import Tasks
from seqml.runtime.provenance import provenance
from tests.tune.sweeps import run_here, stored
from tune.storage import files
from tune.storage.migrations.stages import older_folders

SHORT_SCORING = {"current": "eval_tasks=2", "tasks": "eval_runs=1", "states": "eval_shots=2"}


@pytest.fixture(autouse=True)
def released(out, cli, monkeypatch):
    """Both stores in one, and trials that claim the machine that wrote them."""
    for name in ("format-1-stages.tar.gz", "format-1-states.tar.gz"):
        with tarfile.open(Path(__file__).with_name(name)) as archive:
            archive.extractall(out.parent, filter="data")
    for module in ("revisions", "provenance", "stages"):  # another test asks for the seal
        monkeypatch.setattr(f"seqml.runtime.{module}.edits", lambda: None)
    monkeypatch.setattr("tune.execution.trial_queue.run_on_ray", run_here)
    claim_their_machine(monkeypatch, out)


def claim_their_machine(monkeypatch, out, **other):
    then = stored(out, ids("tasks")[0])["provenance"]
    machine = {key: then[key] for key in ("processor", "versions")} | other
    monkeypatch.setattr("seqml.runtime.trial.provenance", lambda *given: provenance(*given) | machine)


@pytest.fixture
def steps(monkeypatch):
    """The method of each training step that is taken."""
    taken = []
    for protocol in (Domains, Tasks):

        def step(self, real=protocol.step):
            if "SEQML_REHEARSAL" not in os.environ:
                taken.append(getattr(self.config, "method", None))
            return real(self)

        monkeypatch.setattr(protocol, "step", step)
    return taken


def ids(sweep):
    return tune.load(sweep).trials["trial_id"].tolist()


def older_stages(out):
    return {path for path in out.glob("stages/*/*") if path.name.count("-") == 1}


def weights(out, trial_id):
    return safetensors.torch.load((out / "trials" / trial_id / "weights.safetensors").read_bytes())


def costs(out, trial_id):
    return {name: x for name, x in stored(out, trial_id)["metrics"].items() if name.startswith("cost.")}


def stages_of(out, sweep, variant):
    (trial_id,) = tune.load(sweep).trials.query("variant == @variant")["trial_id"]
    return [out / "stages" / name for name in stored(out, trial_id)["provenance"]["stages"]]


def rewrite_tree(path, change):
    header, body = files.read_binary(path)
    tensors = safetensors.torch.load(bytes(body))
    text = change(tensors["tree"].numpy().tobytes().decode())
    tensors["tree"] = torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)
    files.write(path, *files.encode_binary(header, safetensors.torch.save(tensors)))


@pytest.mark.parametrize(
    ("name", "keep"), [("current", "stages"), ("current", "final"), ("tasks", "stages"), ("states", "stages")]
)
def test_new_evaluation_keys_train_nothing(cli, out, steps, name, keep):
    before = {path: path.read_bytes() for path in older_stages(out)}
    assert cli("sweep", f"{name}.yaml", SHORT_SCORING[name], f"keep={keep}", "--name=new").code == 0
    assert steps == []
    for old, new in zip(ids(name), ids("new"), strict=True):
        then, now = weights(out, old), weights(out, new)
        added = {"cost.state": sum(x.numel() for x in then.values())} if name == "tasks" else {}
        assert old != new and costs(out, new) == costs(out, old) | added
        assert all(x.equal(then[key]) for key, x in now.items() if key in then.keys() - {"trunk.attributes"})
        assert stored(out, new, "curves.json") == stored(out, old, "curves.json")
    assert {path: path.read_bytes() for path in older_stages(out)} == before


def test_a_stage_is_saved_in_todays_form_and_its_accuracies_are_not_taken(cli, out, steps):
    for path in out.glob("stages/*/*.json"):
        scores = dict.fromkeys(json.loads(path.read_text())["scores"], -1.0)
        path.write_bytes(files.encode_checked({"scores": scores}))
    assert cli("sweep", "current.yaml", "forward=true", "--name=new").code == 0
    assert (tune.load("new").trials["learning_acc"] > 0).all()
    for path in older_stages(out):
        path.unlink()
    assert cli("sweep", "current.yaml", "eval_tasks=2", "--name=newer").code == 0
    assert steps == []


def test_a_trial_goes_on_from_todays_stages_to_older_ones(cli, out, steps):
    assert (
        cli("sweep", "states.yaml", "domains=[synthetic-shapes, synthetic-colours]", "--name=two").code == 0
    )
    assert set(steps) == {"own:Ahead"}, "it alone may look at later domains"
    steps.clear()
    assert cli("sweep", "states.yaml", "eval_shots=2", "--name=new").code == 0
    assert steps == []
    assert [costs(out, each) for each in ids("new")] == [costs(out, each) for each in ids("states")]


def test_a_plain_first_domain_serves_the_methods_that_declared_one_and_more_steps(cli, steps):
    trial = json.loads(Path("current.yaml").read_text())["trial"] | {"depth": 2, "filters": 4}
    variants = {method: {"method": method} for method in ("agem", "block-lr", "hat")}
    variants["longer"] = {"method": "sequential", "steps": 6}
    assert cli("sweep", {"name": "new", "trial": trial, "variants": variants, "seeds": 1}).code == 0
    counts = {method: steps.count(method) for method in steps}
    assert counts == {"agem": 4, "block-lr": 4, "hat": 8, "sequential": 2 + 6}
    mixed = tune.load("new").curves
    assert cli("sweep", "file.yaml", "--fresh").code == 0
    alone = tune.load("new").curves
    assert mixed.isna().equals(alone.isna()) and mixed["step"].equals(alone["step"])
    # Another processor rounds otherwise.
    assert mixed["loss"].tolist() == pytest.approx(alone["loss"].tolist(), rel=1e-3)


def test_a_stage_without_its_losses_is_no_beginning_of_a_longer_one(cli, steps):
    only = "variants={mer: {method: mer, method.rounds: 1}}"
    assert cli("sweep", "states.yaml", only, "eval_shots=2", "--name=new").code == 0
    assert cli("sweep", "states.yaml", only, "steps=7", "--name=longer").code == 0
    assert steps.count("mer") == 3 * 7


def test_stages_of_another_processor_are_not_used(cli, out, steps, monkeypatch):
    claim_their_machine(monkeypatch, out, processor="another")
    assert "not reused" in cli("sweep", "tasks.yaml", "eval_runs=1", "--name=new").err
    assert len(steps) == 2


def test_its_stages_are_not_used_by_a_network_that_takes_the_fast_cpu_paths(cli, steps, monkeypatch):
    monkeypatch.setattr(Tasks, "fast_cpu", lambda _: "AVX2")
    assert "not reused" in cli("sweep", "tasks.yaml", "eval_runs=1", "--name=new").err
    assert len(steps) == 2


def test_a_corrected_training_has_no_stages(cli, steps):
    only = "grid={backbone: [{name: resnet12, widths: [3]}]}"
    assert cli("sweep", "corrected.yaml", only, "eval_tasks=2", "--name=new").code == 0
    assert len(steps) == 2 * 4


def test_a_fresh_run_uses_none_and_leaves_none_of_its_own_training(cli, out, steps):
    before, own = older_stages(out), stored(out, ids("tasks")[0])["provenance"]["stages"]
    assert cli("sweep", "tasks.yaml", "eval_runs=1", "--name=new", "--fresh").code == 0
    assert len(steps) == 2
    assert before - older_stages(out) == {out / "stages" / name for name in own}


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace('["loss", [', '["loss", [1.5, '),
        lambda text: text.replace('"costs"', '{"object": {"class": "this:s"}, "content": null}'),
    ],
    ids=["of another run", "naming a module"],
)
def test_a_stage_that_does_not_fit_is_trained_again(cli, out, steps, change):
    rewrite_tree(stages_of(out, "current", "anchor")[1], change)
    done = cli("sweep", "current.yaml", "eval_tasks=2", "--name=new")
    assert done.code == 0 and "Zen of Python" not in done.out
    assert steps == ["anchor:Anchor"] * 8


def test_training_goes_on_from_the_last_whole_stage_with_the_later_heads_that_it_has(cli, out, steps):
    for path in stages_of(out, "states", "ahead")[1:]:
        path.write_bytes(b"damaged")
    only = "variants={ahead: {method: 'own:Ahead'}}"
    assert cli("sweep", "states.yaml", only, "eval_shots=2", "--name=new").code == 0
    assert len(steps) == 2 * 6
    then, now = (stored(out, ids(name)[-1], "curves.json")["loss"] for name in ("states", "new"))
    assert now == pytest.approx(then, rel=1e-3)


@pytest.mark.parametrize(
    ("reading", "trusted"),
    [
        ("self.config.lr", True),
        ("self.config.eval_shots", False),
        ("getattr(self.config, 'eval_' + 'shots')", False),
        ("self.config.flat()", False),
    ],
)
def test_code_that_may_have_read_an_evaluation_key_has_no_stages(cli, out, monkeypatch, reading, trusted):
    Path("anchor.py").write_text(Path("anchor.py").read_text() + f"        self.read = {reading}\n")
    monkeypatch.setattr("tune.execution.trial_queue.run_on_ray", cli.runner)
    assert cli("sweep", "current.yaml").code == 0
    (job,) = cli.runner.jobs
    monkeypatch.setattr(Path, "is_dir", lambda _: True)
    assert bool(older_folders(out, job.config, job.seed, job.datasets)) == trusted


def test_gc_leaves_the_stages_that_a_sweep_is_to_use_and_an_export_has_them(cli, out, steps, monkeypatch):
    def collect_first(*arguments):
        assert cli("remove", "current").code == cli("gc", "--yes").code == 0
        run_here(*arguments)

    assert cli("export", "current", "copy").code == 0
    monkeypatch.setattr("tune.execution.trial_queue.run_on_ray", collect_first)
    tune.sweep("current.yaml", overrides=["eval_tasks=2"], name="new")
    monkeypatch.setattr("tune.execution.trial_queue.run_on_ray", run_here)
    assert cli("sweep", "current.yaml", "eval_tasks=2", "--out=copy").code == 0
    assert steps == []


def test_its_checkpoints_end_as_its_unbroken_trials_did(cli, out, steps):
    trials = ids("states")
    then = {each: (stored(out, each, "curves.json"), stored(out, each, "scores.json")) for each in trials}
    old = {each: (weights(out, each), stored(out, each)["metrics"]) for each in trials}
    for each in trials:
        shutil.rmtree(folder := out / "trials" / each)
        folder.mkdir()
        shutil.copy(f"checkpoints/{each}", folder / "checkpoint")
    assert cli("sweep", "states.yaml").code == 0
    assert len(steps) == len(trials) * (3 + 6)
    for each in trials:
        (curves, scores), (tensors, metrics) = then[each], old[each]
        assert stored(out, each, "curves.json")["loss"] == pytest.approx(curves["loss"], rel=1e-3)
        now = stored(out, each, "scores.json")
        assert now.keys() == scores.keys()
        assert all(now[name][0] == scores[name][0] for name in now if name != "format")
        for name, tensor in weights(out, each).items():
            if name.endswith(
                "kernel"
            ):  # Adam makes a whole step of the rounding in a bias before batch norm.
                torch.testing.assert_close(tensor, tensors[name], atol=2e-4, rtol=0)
        own = {name: value for name, value in metrics.items() if name.startswith(("cost.", "seen"))}
        assert {name: stored(out, each)["metrics"][name] for name in own} == pytest.approx(own, rel=1e-4)
