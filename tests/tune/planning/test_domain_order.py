"""The order of an unordered method's domains, whose last head scores the unseen ones."""

from pathlib import Path

import pytest

import seqml
import tune
from tests.golden.images import write_images
from tests.tune.sweeps import DOMAINS, real, stored, sweep_of

JOINT = DOMAINS | {"method": "joint", "ways": 3, "eval_tasks": 20}
UNSEEN = JOINT | {"unseen": ["synthetic-shapes"]}


@pytest.fixture(autouse=True)
def folders(out, runner):
    write_images(out.parent)


@pytest.mark.parametrize("sections", [{}, {"search": {"space": {"lr": [0.01]}}}], ids=["fixed", "searched"])
def test_renaming_a_folder_changes_no_figure(runner, sections):
    runner.trial, figures = real, []
    for name in ("ash", "yew"):
        Path("ash").rename(name)
        trial = UNSEEN | {"domains": [f"./{name}", "./birch"]}
        tables = tune.sweep(sweep_of(trial, seeds=1, **sections), out=f"runs-{name}")
        (row,) = tables.trials.to_dict("records")
        alone = seqml.train(trial | {"lr": row.get("lr", 0.001)}, device="cpu")
        columns = ["unseen_acc", "acc", f"acc../{name}", "acc../birch"]
        assert [row[key] for key in columns] == [alone.metrics[key] for key in columns]
        assert row["trial_id"] == alone.trial_id
        figures.append([row[key] for key in ("trial_id", *columns)])
    assert figures[0] == figures[1]


def test_names_give_the_order_without_unseen_domains_or_among_generated_ones(out):
    Path("birch").rename("yew")
    Path("birch").symlink_to("ash")
    Path("zelkova").symlink_to("ash")
    generated = ["synthetic-colours", "synthetic-textures"]
    for trial, names in ((JOINT, ["./birch", "./yew"]), (JOINT, ["./yew", "./zelkova"]), (UNSEEN, generated)):
        (trial_id,) = tune.sweep(sweep_of(trial | {"domains": names[::-1]}, seeds=1)).trials["trial_id"]
        assert stored(out, trial_id)["config"]["domains"] == names


@pytest.mark.parametrize("domains", [["./ash", "./birch"], ["./birch", "./ash"]])
def test_a_baseline_names_its_domains_in_any_order(domains):
    baseline = {"method": "joint", "domains": domains}
    sweep = sweep_of(UNSEEN | {"domains": domains}, grid={"method": ["joint", "er"]}, baseline=baseline)
    assert tune.sweep(sweep).summary["baseline"][1] == "method=joint"
