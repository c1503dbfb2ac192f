"""`run_trial` and its checkpoints."""

import json
from dataclasses import replace

import pytest

from seqml.methods.registry import BUILT_IN
from seqml.provenance import resumed
from seqml.trial import Checkpoints
from tests import tiny
from tests.methods.test_contract import QUICK

NEVER = 10**9
TRIALS = {name: tiny.DOMAINS | {"method": {"name": name, **QUICK.get(name, {})}} for name in BUILT_IN}


def run(settings, seconds=0, last=None, **options):
    saved, warnings = [], []
    checkpoints = Checkpoints(seconds, saved.append, warnings.append, last)
    return tiny.result(settings, checkpoints=checkpoints, **options), saved, warnings


def figures(result):
    return result.status, result.trial_id, result.metrics, result.scores, result.curves, result.weights


@pytest.mark.parametrize("settings", [tiny.TASKS, *TRIALS.values()], ids=["tasks", *TRIALS])
def test_a_trial_resumed_in_mid_domain_has_the_bits_of_an_unbroken_one(settings):
    unbroken, saved, warnings = run(settings)
    middle = len(saved) // 2
    again, rest, _ = run(settings, last=saved[middle])
    assert figures(again) == figures(unbroken)
    assert [checkpoint.fraction for checkpoint in rest] == [later.fraction for later in saved[middle + 1 :]]
    assert rest and not warnings


def test_the_end_of_a_domain_is_saved_whatever_the_timer_and_saving_changes_nothing():
    result, saved, _ = run(tiny.DOMAINS, NEVER)
    assert [checkpoint.fraction for checkpoint in saved] == [1 / 3, 2 / 3]
    assert figures(result) == figures(tiny.result(tiny.DOMAINS))
    assert "resumed" not in result.provenance


def test_time_and_provenance_cover_every_part_of_a_resumed_trial():
    _, (first, _), _ = run(tiny.DOMAINS, NEVER)
    _, [second], _ = run(tiny.DOMAINS, NEVER, replace(first, seconds=5000.0), threads=2)
    result, _, _ = run(tiny.DOMAINS, NEVER, second)
    assert result.seconds > second.seconds > 5000
    assert result.provenance["resumed"] == [{"at": 1 / 3, "threads": 1}, {"at": 2 / 3, "threads": 2}]
    assert (result.provenance["threads"], result.provenance["device"]) == (1, "cpu")
    json.dumps(result.provenance)


def test_a_trial_that_changed_devices_names_them_all():
    moved = resumed({"device": "H100"}, {"device": "cpu"}, 0.25)
    assert resumed({"device": "H100"}, moved, 0.5) == {
        "device": "cpu + H100",
        "resumed": [{"at": 0.25, "device": "cpu"}, {"at": 0.5}],
    }


def own_method(folder, monkeypatch, state):
    (folder / "mine.py").write_text(
        "import collections, torch, seqml\n"
        "class Mine(seqml.Method):\n"
        "    def setup(self):\n"
        f"        self.kept = {state}\n"
    )
    monkeypatch.chdir(folder)
    return tiny.DOMAINS | {"method": "mine:Mine"}


@pytest.mark.parametrize(
    ("state", "reason"),
    [
        ("torch.nn.Linear(2, 2)", "method.kept is a Linear"),
        ("[collections.defaultdict(list)]", "method.kept[0] is a defaultdict"),
        ("self.trunk.detach()[3:5]", "network[0] and method.kept share their memory"),
        ("[[]] * 2", "method.kept[0] and method.kept[1] share their memory"),
    ],
)
def test_a_method_whose_state_would_not_come_back_runs_on_with_one_warning(
    tmp_path, monkeypatch, state, reason
):
    result, saved, [warning] = run(own_method(tmp_path, monkeypatch, state))
    assert reason in warning
    assert (result.weights, saved) == (tiny.result(tiny.DOMAINS).weights, [])


def test_separate_parts_of_one_tensor_can_be_saved(tmp_path, monkeypatch):
    _, saved, warnings = run(own_method(tmp_path, monkeypatch, "[*torch.ones(3, 2), torch.ones(0), (), ()]"))
    assert saved and not warnings
