"""What people type who come from Hydra or W&B. Where they get advice, it is followed."""

import re

import pytest

from seqml.errors import InputError
from tests.tune.sweeps import DOMAINS, sweep_of
from tune.planning.cells import expand
from tune.spec.sweep_file import open_sweep

A, B = DOMAINS["domains"]
SWEEP = sweep_of(
    DOMAINS | {"method": "block-lr", "method.blocks": 2}, grid={"ways": [2, 3]}, variants={"v": {}}
)


def meaning(sweep, *overrides):
    return [(cell.identity(), cell.seeds) for cell in expand(open_sweep(sweep, overrides))[0]]


def quoted_advice(message):
    return re.search(r"'([\w.]+=.*?)'[.,]", message)[1]


@pytest.mark.parametrize(
    ("habit", "plain"),
    [
        ("trial.lr=1e-3,1e-4", "grid.lr=[1e-3,1e-4]"),
        ("lr=choice(1e-3, 1e-4)", "grid.lr=[1e-3,1e-4]"),
        ("lr=range(0.1,0.4,0.1)", "grid.lr=[0.1,0.2,0.3]"),
        ("trial.shots=range(1,3)", "grid.shots=[1,2]"),
        ("variants.v.shots=1,2", "variants.v.grid.shots=[1,2]"),
        ("grid.method.blocks=2,4", "grid.method.blocks=[2,4]"),
        ("trial.domains=[a,b],[b,a]", "grid.domains=[[a,b],[b,a]]"),
        ("search.space.lr=0.1,0.2", "search.space.lr=[0.1,0.2]"),
        ("seeds=4,5", "seeds=[4,5]"),
        ("seeds=range(2)", "seeds=[0,1]"),
        ("seed=3", "seeds=[3]"),
        ("ways=4", "grid.ways=[4]"),
        ("+lr=0.1", "trial.lr=0.1"),
        ("++trial.lr=0.1", "trial.lr=0.1"),
        ("~grid.ways", "grid.ways=null"),
        ("grid.lr={values: [0.001, 0.0001]}", "grid.lr=[0.001,0.0001]"),
        ("grid.domains={value: [a, b]}", "grid.domains=[[a,b]]"),
        ("grid.learner={values: [protonet, anil]}", "grid.learner=[protonet,anil]"),
        ("search.space.lr={min: 0.1, max: 1}", "search.space.lr={low: 0.1, high: 1}"),
        (
            "search.space.lr={min: 0.1, max: 1, distribution: log_uniform_values}",
            "search.space.lr={low: 0.1, high: 1, log: true}",
        ),
        (
            "search.space.steps={min: 1, max: 4, distribution: int_uniform}",
            "search.space.steps={low: 1, high: 4}",
        ),
    ],
)
def test_a_habit_with_one_meaning_is_read(habit, plain):
    assert meaning(SWEEP, habit) == meaning(SWEEP, plain) != meaning(SWEEP)


@pytest.mark.parametrize(
    ("habit", "plain"),
    [
        (f"trial.domains={B},{A}", f"trial.domains=[{B},{A}]"),
        ("trial.method.blocks=2,4", "grid.method.blocks=[2,4]"),
        ("trial.lr=[0.1,0.2]", "grid.lr=[0.1,0.2]"),
        ("variants.v.lr={values: [0.1, 0.2]}", "grid.lr=[0.1,0.2]"),
        ("trial.lr={value: 0.1}", "trial.lr=0.1"),
        ("trial.lr={min: 0.1, max: 1}", "search.space.lr={low: 0.1, high: 1}"),
        ("lr=tag(log, interval(1e-4,1))", "search.space.lr={low: 1e-4, high: 1, log: true}"),
        ("grid.lr=interval(0.1,1)", "search.space.lr={low: 0.1, high: 1}"),
        ("--lr=0.1", "trial.lr=0.1"),
    ],
)
def test_the_advice_works(cli, habit, plain):
    refused = cli("sweep", SWEEP, habit, "--dry-run")
    assert refused.code == 2
    assert meaning(SWEEP, quoted_advice(refused.err)) == meaning(SWEEP, plain)


@pytest.mark.parametrize(
    ("habit", "message"),
    [
        ("inner_lr=0,01", "inner_lr: applies to no trial"),
        ("weight_decay=0,01", "without a comma"),
        ("lr=${trial.inner_lr}", "no .* interpolation"),
        ("shots=range(1,9,0)", "must hold 1 to"),
        ("grid.shots=range(1e99)", "must hold 1 to"),
        ("~ways=2", "write '~ways'"),
        ("hydra.run.dir=x", "--out"),
        ("grid.lr={min: 0.1, max: 1}", "move it to `search.space`"),
        ("search.space.lr={min: -2, max: 0, distribution: log_uniform}", "low: 0.1353, high: 1, log"),
        ("search.space.lr={mu: 1, distribution: [normal]}", "no such distribution"),
    ],
)
def test_what_has_no_meaning_here_is_refused(habit, message):
    with pytest.raises(InputError, match=message):
        meaning(SWEEP, habit)


def test_text_with_a_comma_and_a_users_option_keep_their_meaning():
    sweep = {"trial": {"method": "mine.py:Mine"}, "grid": {"method": {"values": [1, 2]}}}
    file = open_sweep(sweep, ["trial.method.layers=1,2", "trial.dataset=a,b", "name=a,b"])
    assert (file.trial["method.layers"], file.trial["dataset"], file.name) == ("1,2", "a,b", "a,b")
    assert file.grid == {"method.values": [1, 2]}


def test_multirun(cli):
    run = cli("sweep", "-m", sweep_of(), "lr=1e-3,1e-4", "--dry-run")
    assert (run.code, "2 cells" in run.out) == (0, True)


@pytest.mark.parametrize("habit", ["lr=1e-3,1e-4", f"domains={A},{B}", "seeds=1,2", "seed=1,2", "--lr=0.1"])
def test_the_advice_of_train_works(cli, habit):
    key = habit.strip("-").partition("=")[0]
    settings = [f"{name}={value}" for name, value in DOMAINS.items() if name != key]
    advice = quoted_advice(cli("train", *settings, habit).err)
    assert cli("train", *settings, advice).code == 0


def test_the_advice_for_a_whole_wandb_file_works():
    parameters = {"lr": {"min": 0.01, "max": 0.1}, "method": {"values": ["er", "ewc"]}}
    theirs = {"program": "t.py", "method": "bayes", "metric": {}, "run_cap": 7, "parameters": parameters}
    with pytest.raises(InputError) as refusal:
        open_sweep(sweep_of(**theirs))
    message = str(refusal.value)
    assert all(f"{key}: Remove it" in message for key in ("program", "method", "metric"))
    search = {to: theirs[key] for key, to in re.findall(r"(\w+): Move .* to `search\.(\w+)`", message)}
    search["sampler"] = re.search(r"`search.sampler` to (\w+)", message)[1]
    [cell] = expand(open_sweep(sweep_of(search=search)))[0]
    assert str(cell.search).startswith("tpe search of lr, method: 7 points")


def test_the_advice_for_early_termination_names_halving():
    with pytest.raises(InputError, match=r"early_terminate: Remove it\. .* `search\.halving`"):
        open_sweep(sweep_of(early_terminate={"type": "hyperband"}))
