"""What older stores may hold, and the archives in tests/golden/ do not."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch

import tune
from seqml import InputError
from tests.tune.sweeps import ANY_INNER, DOMAINS, TASKS, real, rewrite, scripted, stored, sweep_of

FIRST_HEAD = """
import seqml

class FirstHead(seqml.Method):
    def scoring(self, domain):
        return 0, None
"""


def as_first_release(out, **provenance):
    """Leave the store's only result and sweep without checksums, revisions, sources and pins."""
    [result], [manifest] = out.glob("trials/*/result.json"), out.glob("sweeps/*/manifest.json")
    record = without(json.loads(result.read_text()), "checksum", "sha256")
    record["provenance"] = without(record["provenance"], "revisions", "edits", "sources") | provenance
    result.write_text(json.dumps(record))
    manifest.write_text(json.dumps(without(json.loads(manifest.read_text()), "checksum", "results")))


def without(record, *keys):
    return {key: value for key, value in record.items() if key not in keys}


def without_heads(job):
    result = real(job)
    return replace(
        result, weights=safetensors.torch.save(without(safetensors.torch.load(result.weights), "heads"))
    )


def test_fixfirst_scores_every_domain_with_its_first_head(out, runner):
    runner.trial, images = without_heads, np.ones((1, 8, 8), np.uint8)
    [trial_id] = tune.sweep(sweep_of(DOMAINS | {"method": "fixfirst"})).trials.trial_id
    first = tune.load_model(trial_id, domain=0).embed(images)
    assert not tune.load_model(trial_id, domain=1).embed(images).equal(first)
    as_first_release(out)
    assert tune.load_model(trial_id, domain=1).embed(images).equal(first)


def test_a_users_method_that_may_have_chosen_another_head_gets_a_warning(out, runner):
    Path("mine.py").write_text(FIRST_HEAD)
    runner.trial = without_heads
    [trial_id] = tune.sweep(sweep_of(DOMAINS | {"method": "mine:FirstHead"})).trials.trial_id
    as_first_release(out)
    with pytest.warns(UserWarning, match="may score a domain with another's head") as caught:
        tune.load_model(trial_id)
    assert caught[0].filename == __file__


def test_a_curve_that_ends_early_is_empty_from_there(out, runner):
    curves = {"domain": [0, 1], "step": [2, 2], "loss": [1.5, 1.25], "drift": [0.5]}
    runner.trial = lambda job: replace(scripted(job), curves=curves)
    tune.sweep(sweep_of())
    as_first_release(out)
    assert tune.load("s").curves["drift"].fillna(-1).tolist() == [0.5, -1]


def test_searches_of_tasks_keep_the_ids_that_they_had_before_inner_learners(out, runner):
    search = {"sampler": "grid", "space": {"inner_lr": [0.01, 0.1]}}
    tune.sweep(sweep_of(TASKS, grid={"init": ["random", "meta"]}, search=search))
    cells = json.loads((out / "sweeps/s/manifest.json").read_text())["cells"]
    assert [cell["search"]["id"] for cell in cells] == ["1c049eae5896af75", "d9235dfc8530edfc"]


def test_other_inner_learners_gain_none_of_sgds_keys(out, runner):
    variants = {
        "ewc": {"inner": {"name": "sgd", "ewc": 100}},
        "ridge": {"inner": "ridge", "grid": {"inner.ridge": [1, 2]}},
        "searched": {"search": {"sampler": "grid", "space": {"inner": ["gemcl", "prototypes"]}}},
    }
    tune.sweep(sweep_of(ANY_INNER, variants=variants))
    summary = tune.load("s").summary[["inner.ewc", "inner.ridge"]]
    assert summary.fillna(-1).to_numpy().tolist() == [[100, -1], [-1, 1], [-1, 2], [-1, -1]]


def test_a_result_of_an_edited_checkout_without_revisions_is_stale(out, runner):
    runner.trial = real
    tune.sweep(sweep_of())
    as_first_release(out, code="0123456789abcdef")
    with pytest.raises(InputError, match="edited"):
        tune.sweep(sweep_of())


def test_rerun_takes_unknown_costs_and_a_short_curve_for_no_difference(cli, out, runner):
    Path("mine.py").write_text(
        "import seqml\n\nclass Early(seqml.Method):\n"
        "    def report(self):\n        return {} if self.domain else {'drift': 0.5}\n"
    )

    def trial(job):
        result = real(job)
        return replace(result, curves=result.curves | {"drift": result.curves["drift"][:1]})

    runner.trial = trial
    [trial_id] = tune.sweep(sweep_of(DOMAINS | {"method": "mine:Early"})).trials.trial_id
    rewrite(out, trial_id, lambda record: record["metrics"].update({"cost.compute": None}))
    assert len(stored(out, trial_id, "curves.json")["step"]) > 1
    assert cli("rerun", trial_id).out == f"Trial {trial_id} is identical.\n"
