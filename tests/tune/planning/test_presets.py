"""The papers' presets: their rows, the trials that they share, and the documented way to shrink them."""

import csv
import re
import shlex
from dataclasses import replace
from importlib.resources import files

import pytest

import tune
from seqml.data import load
from seqml.protocols.resolving import resolve
from tests.tune.processes import ROOT
from tests.tune.sweeps import scripted
from tune import presets
from tune.planning.cells import expand
from tune.spec.sweep_file import open_sweep

PAPERS = [name for name in presets.names() if name.startswith(("seqfomaml-", "domains-"))]
LATER = ["seqmaml", "oml", "omniglot-600"]
ROWS = csv.DictReader((files("tune.presets") / "published.csv").read_text().splitlines())
PUBLISHED = [row for row in ROWS if row["table"]]
MANUAL = (ROOT / "docs/protocols.md").read_text("utf-8")
STRENGTHS = [5, 10, 50, 100, 500, 1000, 5000]


def cells(name):
    return expand(open_sweep(name))[0]


def config_of(row):
    """A published row at the paper's settings, which are the defaults."""
    method = {"ours": "block-lr", "a-gem": "agem", "er-ringbuffer": "er"}.get(row["method"], row["method"])
    settings = {
        "protocol": "domains",
        "domains": row["order"].replace("cifarfs", "cifar-fs").split(">"),
        "learner": row["learner"],
        "shots": int(row["shots"]),
        "method": method,
    }
    key, _, number = row["variant"].partition("=")
    if number:
        settings[{"blocks": "method.blocks", "memory": "method.memory_tasks"}[key]] = int(number)
    if key == "intra":
        settings["method.inter_weight"] = 0
    if method == "ewc":
        settings["method.strength"] = STRENGTHS[0]
    if (method, row["learner"]) == ("joint", "anil"):
        settings["steps"] = 20_000 // 5
    return resolve(settings)


@pytest.mark.parametrize("table", range(1, 9))
def test_a_tables_cells_are_exactly_its_published_rows(table):
    assert len(PUBLISHED) == 122
    rows = [config_of(row) for row in PUBLISHED if row["table"] == str(table)]
    found = cells(f"domains-table{table}")
    assert len(found) == len(rows)
    assert {cell.config for cell in found} == set(rows)
    for cell in found:
        assert list(cell.seeds) == [0, 1, 2]
        if cell.config.method == "ewc":
            assert (cell.search.sampler, cell.search.maximize) == ("grid", ("val_acc",))
            assert (cell.search.space, cell.search.budget) == ({"method.strength": STRENGTHS}, 7)
        else:
            assert cell.search is None


def test_the_figures():
    def lengths(*numbers):
        return [resolve({"length": number}) for number in numbers]

    first, second, third = ([cell.config for cell in cells(f"seqfomaml-fig{n}")] for n in (1, 2, 3))
    assert first == [resolve({"init": "random"}), *lengths(1, 5, 10, 20)]
    assert second == [*lengths(10), resolve({"length": 10, "objective": "final"})]
    assert third == lengths(1, 5, 10, 20, 50)
    others = [resolve({"meta_gradient": name}) for name in ("second", "reptile")]
    assert [cell.config for cell in cells("seqmaml")] == [*lengths(10), *others]


def test_the_released_networks():
    keys = ("trunk_norm", "heads", "bn_eval", "filters")
    found = {c.config.method: tuple(map(c.settings().get, keys)) for c in cells("domains-table1-released")}
    assert found == {
        **dict.fromkeys(("sequential", "agem", "mer"), ("shared_bn", "shared", "batch", 64)),
        "hat": ("shared_bn", "per_domain", "running", 64),
        "ucb": ("shared_bn", "per_domain", "running", 40),
        "block-lr": ("none", "per_domain", "running", 64),
    }


def test_rows_that_the_paper_repeats_are_the_same_trials(out, runner):
    shapes = load("synthetic-shapes", 32)
    names = ("miniimagenet", "cifar-fs", "omniglot", "aircraft", "cub")
    data = {name: replace(shapes, fingerprint=name) for name in names}
    ids = {}
    for table in range(1, 9):
        name = f"domains-table{table}"
        trials = tune.sweep(name, data=data, overrides=["trial.image_size=32", "seeds=1"]).trials
        reported = trials[trials["reported"]] if "reported" in trials else trials
        by_config = dict(zip((cell.config for cell in cells(name)), reported["trial_id"], strict=True))
        for row in (row for row in PUBLISHED if row["table"] == str(table)):
            figures = tuple(row[key] for key in ("acc", "acc_std", "bwt", "bwt_std"))
            ids.setdefault(figures, set()).add(by_config[config_of(row)])
    assert len(ids) < len(PUBLISHED)
    assert {len(same) for same in ids.values()} == {1}
    assert len(runner.jobs) == len(ids) + 6 * sum(row["method"] == "ewc" for row in PUBLISHED)


@pytest.mark.parametrize("name", PAPERS + LATER)
def test_a_dry_run_needs_no_data_and_agrees_with_the_manual(cli, out, monkeypatch, name):
    monkeypatch.delattr("seqml.data.loading.download")
    run = cli("sweep", name, "--dry-run")
    count, trials = re.search(rf"^\| `{name}` \|.*\| (\d+) \| (\d+) \|$", MANUAL, re.M).groups()
    assert run.code == 0
    assert (
        f"{name}: {count} cell{'s' * (count != '1')}, 3 seeds, {trials} trials, 0 stored, {trials} to run"
        in run.out
    )
    assert run.out.count("Would download") == (5 if name.startswith("domains") else 1)
    assert not out.exists()


@pytest.mark.parametrize("name", PAPERS)
def test_the_documented_command_shrinks_every_trial(cli, name):
    commands = MANUAL.partition("## At laptop size")[2].replace("\\\n", "")
    arguments = shlex.split(re.search(rf"^seqml sweep {name.partition('-')[0]}-\S+ (.*)", commands, re.M)[1])
    assert cli("sweep", name, *arguments).code == 0
    most = dict(re.findall(r"trial\.(\w+)=(\d+)", " ".join(arguments)))
    assert {"steps", "image_size", "filters", "depth"} < most.keys()
    assert len(cli.runner.jobs) >= len(cells(name))
    for job in cli.runner.jobs:
        flat = job.config.flat()
        assert job.seed == 0
        assert all(dataset.startswith("synthetic-") for dataset in job.datasets)
        assert all(flat.get(key, 0) <= int(value) for key, value in most.items())
        if "steps" in flat:
            halved = (flat.get("learner"), flat.get("method")) == ("anil", "joint")
            assert flat["steps"] * (1 + halved) == int(most["steps"])


@pytest.mark.parametrize("name", ["oml", "omniglot-600"])
def test_the_documented_command_shrinks_600_classes(cli, name):
    arguments = shlex.split(re.search(rf"^seqml sweep {name} (.*)", MANUAL.replace("\\\n", ""), re.M)[1])
    assert cli("sweep", name, *arguments).code == 0
    configs = [job.config for job in cli.runner.jobs]
    assert {(c.dataset, c.eval_runs, getattr(c, "steps", 10)) for c in configs} == {
        ("synthetic-glyphs", 2, 10)
    }


def test_published_figures_stand_beside_ours_with_their_credit(cli):
    glyphs = load("synthetic-glyphs", 16)
    data = {"omniglot-lake": replace(glyphs, splits=dict.fromkeys(glyphs.splits, glyphs.splits["train"]))}
    tune.sweep("omniglot-600", data=data, overrides=["image_size=16", "rotations=true", "seeds=1"])
    printed = cli("table", "omniglot-600", "--format=md").out
    assert "| gemcl | 60.00 | 86.84 | no: data, settings |" in printed
    assert printed.count("Banayeeanzade") == 1 and "sequential domains" not in printed


def test_ewcs_strength_is_chosen_on_validation_classes(out, runner):
    def trial(job):
        strength = job.config.flat().get("method.strength")
        result = scripted(job)
        result.metrics.update(val_acc=90.0 * (strength == 50), acc=99.0 if strength == 500 else 70.0)
        return result

    runner.trial = trial
    small = ["trial.domains=[synthetic-shapes]", "trial.image_size=8", "trial.depth=2", "seeds=1"]
    summary = tune.sweep("domains-table3", overrides=small).summary
    ewc = summary[summary["method"] == "ewc"]
    assert ewc[["method.strength", "acc_mean"]].to_numpy().tolist() == [[50, 70], [50, 70]]


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("omniglot-protonet", [((60, 1, 5), (5, 1, 15)), ((60, 5, 5), (5, 5, 15))]),
        ("omniglot-maml", [((5, 1, 1), (5, 1, 1))]),
    ],
)
def test_the_omniglot_presets_have_their_authors_episodes_and_network(name, shapes):
    configs = [cell.config for cell in cells(name)]
    assert [tuple(tuple(c.shape(part).values()) for part in ("train", "test")) for c in configs] == shapes
    assert {(c.depth, c.filters, c.image_size, c.rotations) for c in configs} == {(4, 64, 28, True)}
    assert re.search(rf"^\| `{name}` \|.*\| {len(shapes)} \| {3 * len(shapes)} \|$", MANUAL, re.M)
