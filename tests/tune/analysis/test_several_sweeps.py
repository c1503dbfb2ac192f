"""Several sweeps, or versions of one, in one table."""

import io
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from scipy.stats import ttest_rel

import tune
from seqml.errors import InputError
from seqml.runtime import revisions
from tests.golden.images import write_images
from tests.tune.sweeps import DOMAINS, TASKS, scoring, scripted, sweep_of

METHODS = {"method": ["sequential", "er"]}
AGAINST = {"baseline": {"method": "sequential"}}
MINE = """
from pathlib import Path
import seqml
class Mine(seqml.Method):
    class Options(seqml.MethodOptions):
        prior: Path | None = None
"""


@pytest.fixture(autouse=True)
def scored(out, runner):
    runner.trial = scoring(lambda s: 20 + len(s.get("method", "")) + s["steps"] * (1 + s.get("shots")))


def run(name, trial=(), stale=None, **sections):
    return tune.sweep(sweep_of(DOMAINS | dict(trial), **{"seeds": 3} | sections), name=name, stale=stale)


def keys(tables):
    columns = list(tables.summary)
    return columns[1 : columns.index("n")]


def on_acc(tables, *columns):
    return tables.effects.query("metric == 'acc'")[list(columns)].to_numpy().tolist()


@pytest.mark.parametrize(
    ("key", "value", "default"),
    [("forward", True, "false"), ("weight_decay", 0.5, "0"), ("augment", ["flip"], "none")],
)
def test_a_setting_is_empty_only_where_it_does_not_apply(cli, key, value, default):
    run("a", {"method": "ewc"}, grid={"method.strength": [1]})
    run("b", variants={"with": {key: value}, "plain": {}})
    for form in ([], ["--format=md"], ["--format=latex"]):
        (line,) = [line for line in cli("table", "a", "b", *form).out.splitlines() if "plain" in line][:1]
        assert re.findall(r"[\w.]+", line)[:4] == ["plain", "b", default, "sequential"]


def test_cells_that_differ_in_a_rows_settings_do_not_share_it(cli):
    variants = {"usual": {}, "few": {"grid": {"queries": [3], "forward": [True]}}}
    trial = {key: value for key, value in DOMAINS.items() if key != "queries"}
    tune.sweep(sweep_of(trial, grid={"learner": ["protonet", "anil"]}, variants=variants))
    rows = cli("table", "s", "--format=md").out.splitlines()
    assert len({row.split(" | ")[2] for row in rows if row.startswith("| usual ")}) == 2


def test_two_sweeps_give_the_table_of_one_grid_over_both():
    run("short", grid=METHODS, **AGAINST)
    run("long", {"steps": 5}, grid=METHODS, **AGAINST)
    whole = run("whole", grid={"steps": [2, 5]} | METHODS, **AGAINST)
    both = tune.load(["short", "long"])
    assert keys(both) == ["sweep", "method", "steps"]
    assert both.summary["sweep"].tolist() == ["short", "short", "long", "long"]
    assert both.summary["baseline"][3] == "sweep=long method=sequential steps=5"
    for view, by in (
        ("summary", ["steps", "method"]),
        ("trials", "trial_id"),
        ("effects", ["key", "metric"]),
    ):
        ours, theirs = (getattr(each, view).sort_values(by, ignore_index=True) for each in (both, whole))
        same = theirs.columns.drop("baseline", errors="ignore")
        pd.testing.assert_frame_equal(ours[same], theirs[same])


def test_a_cell_in_both_is_one_row_with_each_seed_once():
    run("a", grid=METHODS, **AGAINST)
    run("b", {"method": "er"}, seeds=[2, 3])
    run("c", {"method": "sequential"}, seeds=[3])
    run("d", {"method": "agem"}, seeds=[0, 1, 3])
    tables = tune.load(["a", "b", "c", "d", "a"])
    assert tables.summary[["sweep", "n"]].to_numpy().tolist() == [["a, c", 4], ["a, b", 4], ["d", 3]]
    assert tables.trials.query("method == 'er'")["sweep"].tolist() == ["a", "a", "a, b", "b"]
    assert tables.trials["trial_id"].is_unique
    acc = tables.trials.pivot(index="seed", columns="method", values="acc")
    expected = [ttest_rel(acc[m], acc["sequential"], nan_policy="omit").pvalue for m in ("er", "agem")]
    assert tables.summary["acc_p"][1:].tolist() == pytest.approx(expected)
    assert tables.summary["paired_n"][1:].tolist() == [4, 3]


@pytest.mark.parametrize("names", [["broken", "whole"], ["whole", "broken"]])
def test_a_result_fills_in_for_a_failure(runner, names):
    runner.trial = lambda job: scripted(job, status="failed" if job.seed else "done")
    run("broken")
    runner.trial = scripted
    run("whole")
    assert tune.load(names).summary[["n", "complete"]].to_numpy().tolist() == [[3, True]]
    assert tune.load("broken").summary["n"][0] == 1


@pytest.mark.slow
def test_an_edited_method_beside_its_earlier_version(cli, runner):
    Path("mine.py").write_text(MINE)
    sections = {"grid": {"method": ["sequential", "mine:Mine"]}, **AGAINST}
    before = run("s", **sections)
    Path("mine.py").write_text(MINE + "# better\n")
    runner.trial = scoring(lambda settings: 40)
    after = run("s", **sections)
    assert tune.load("s@1").summary.equals(before.summary)

    both = tune.load(["s@1", "s"])
    assert keys(both) == ["sweep", "method", "hash.mine:Mine"]
    assert both.summary["sweep"].tolist() == ["s@1, s", "s@1", "s"]
    assert both.summary["acc_diff"][1:].tolist() == [each.summary["acc_diff"][1] for each in (before, after)]
    old, new = both.summary["hash.mine:Mine"][1:]
    assert "# better" in next(Path("runs/methods").glob(f"{new}*/mine.py")).read_text()
    gain = after.summary["acc_mean"][1] - before.summary["acc_mean"][1]
    assert on_acc(both, "key", "from", "to", "diff")[-1] == ["hash.mine:Mine", old, new, pytest.approx(gain)]
    for form in ([], ["--format=md"], ["--format=latex"], ["--format=csv"]):
        assert new in cli("table", "s@1", "s", *form).out

    run("s", {"lr": 0.5}, **sections, seeds=[0, 1])
    assert tune.load("s").versions.fillna("")[["version", "trials", "changes"]].to_numpy().tolist() == [
        ["s@1", 6, ""],
        ["s@2", 6, "the code mine:Mine changed"],
        ["s", 4, "seeds from 3 to [0, 1]; trial.lr from unset to 0.5"],
    ]
    assert "s@2" in cli("table", "s", "--versions").out


def test_a_file_counts_by_its_content_and_not_its_name():
    Path("mine.py").write_text(MINE)
    for name, file, text in (("a", "p.txt", "1"), ("b", "q.txt", "1"), ("c", "p.txt", "2")):
        Path(file).write_text(text)
        run(name, {"method": "mine:Mine", "method.prior": file}, seeds=["abc".index(name)])
    tables = tune.load(["a", "b", "c"])
    assert keys(tables) == ["sweep", "hash.p.txt"]
    assert tables.summary[["sweep", "n"]].to_numpy().tolist() == [["a, b", 2], ["c", 1]]


@pytest.mark.slow
def test_data_counts_by_its_content_and_other_data_is_another_problem():
    write_images(Path("data"))
    folder = next(path for path in sorted(Path("data").iterdir()) if path.is_dir())
    trial = {"domains": [f"./{folder}", "synthetic-shapes"], "ways": 2, "queries": 1}
    run("a", trial, **AGAINST)
    run("b", trial | {"domains": [str(folder.absolute()), "synthetic-shapes"], "method": "er"})
    tables = tune.load(["a", "b"])
    assert keys(tables) == ["sweep", "method"] and tables.summary["acc_diff"].count() == 1
    assert tables.summary[f"acc../{folder}_mean"].count() == 2

    run("sized", trial | {"image_size": 16})
    assert keys(tune.load(["a", "sized"])) == ["sweep", "image_size"]
    images = sorted(path for path in folder.rglob("*.png"))
    shutil.copy(images[-1], images[0])
    run("c", trial)
    tables = tune.load(["a", "c"])
    assert keys(tables) == ["sweep", f"hash../{folder}"] and not tables.summary["best"].any()
    assert on_acc(tables, "caveats") == [["another problem (domains)"]]


def test_each_sweep_keeps_its_own_result_of_a_trial(runner, monkeypatch):
    old = run("old", grid=METHODS, **AGAINST)
    monkeypatch.setitem(revisions.CORRECTIONS, "method er", ["it was wrong"])
    runner.trial = scoring(lambda settings: 44)
    new = run("new", stale="rerun", grid=METHODS, **AGAINST)
    both = tune.load(["old", "new"])
    assert both.summary["sweep"].tolist() == ["old, new", "old", "new"]
    assert both.summary["acc_mean"].tolist() == [*old.summary["acc_mean"], new.summary["acc_mean"][1]]
    assert both.trials["trial_id"].tolist() == [*old.trials["trial_id"], *new.trials["trial_id"][3:]]
    assert on_acc(both, "key", "from", "to", "caveats")[-1] == ["sweep", "old", "new", "mixed code"]
    run("old", stale="rerun", grid=METHODS, **AGAINST)
    assert tune.load("old").versions["changes"][1] == "3 trials computed again"


def test_the_first_baseline_holds_and_a_cell_looks_in_its_own_sweep_first(cli):
    variants = {"full": {}, "half": {"steps": {"times": 0.5}}}
    own = [
        run(name, {"steps": n}, variants=variants, baseline={"variant": "full"})
        for name, n in (("a", 2), ("b", 8))
    ]
    run("c", {"steps": 8}, grid=METHODS, baseline={"method": "er"})
    diffs = tune.load(["a", "b"]).summary["acc_diff"]
    assert diffs.equals(pd.concat([each.summary["acc_diff"] for each in own], ignore_index=True))
    assert "in place of that of c." in cli("table", "b", "c", "--format=md").out
    assert tune.load(["c", "b"]).summary["acc_verdict"].tolist()[1:] == ["baseline", "matches no baseline"]


def test_a_default_that_follows_a_swept_key_is_no_column_unless_a_sweep_departs_from_it():
    small = {key: value for key, value in DOMAINS.items() if key != "queries"}
    for name, sections in {
        "learners": {"grid": {"learner": ["protonet", "anil"]}},
        "er": {"grid": {"method": ["er"]}},
        "more": {"trial": small | {"queries": 15}},
    }.items():
        tune.sweep(sweep_of(small) | sections, name=name)
    assert keys(tune.load(["learners", "er"])) == ["sweep", "learner", "method"]
    assert keys(tune.load(["learners", "more"])) == ["sweep", "learner", "queries"]


@pytest.mark.slow
def test_every_view_and_format_of_both_protocols_orders_and_searches(cli, out, runner):
    runner.trial = lambda job: scripted(job, [[50 + job.seed], [40, 50 + 1000 * job.config.lr]])
    search = {"space": {"lr": [0.001, 0.002, 0.003]}, "sampler": "grid"}
    run("tuned", search=search | {"trials": 2}, seeds=1)
    run("same", search=search | {"trials": 2}, seeds=1)
    run("longer", search=search, seeds=1)
    run("forth", seeds=2)
    run("back", {"domains": DOMAINS["domains"][::-1]}, seeds=2)
    tune.sweep(sweep_of(TASKS), name="tasks")
    names = ["tuned", "same", "longer", "forth", "back", "tasks"]
    tables = tune.load(names)
    assert tables.summary["sweep"].tolist() == ["tuned, same", *names[2:]]
    assert keys(tables) == ["sweep", "lr", "protocol", "domains"]
    assert tables.points["sweep"].tolist() == ["tuned, same"] * 2 + ["longer"] * 3
    assert tables.orders["orders"][0] == 2 and tables.decay["name"][0].startswith("sweep=tasks")
    for view in ("summary", "points", "effects", "orders", "decay", "versions"):
        command = ["table", *names, *[f"--{view}"] * (view != "summary")]
        assert all(cli(*command, *form).code == 0 for form in ([], ["--format=md"], ["--format=latex"]))
        assert len(pd.read_csv(io.StringIO(cli(*command, "--format=csv").out))) == len(getattr(tables, view))
        path = Path(cli(*command, "--format=parquet").out.strip())
        assert path == out.parent / f"{'+'.join(names)}-{view}.parquet"
        assert pd.read_parquet(path).equals(getattr(tables, view))


def test_searches_that_chose_alike_count_once_in_an_effect():
    for name, values in (("a", [1e-3, 2e-3]), ("b", [1e-3, 2e-3, 3e-3])):
        run(name, grid=METHODS, search={"space": {"lr": values}, "sampler": "grid"}, seeds=1)
    assert ["method", 1] in on_acc(tune.load(["a", "b"]), "key", "pairs")


def test_sweeps_of_one_and_five_shots_stand_side_by_side(cli):
    run("one", grid=METHODS)
    run("five", {"shots": 5}, grid=METHODS)
    latex = cli("table", "one", "five", "--format=latex").out
    assert "{1 shot}" in latex and "{5 shots}" in latex and latex.count("sequential") == 1


def test_names(cli, out):
    run("s", seeds=1)
    assert "It never changed" in cli("table", "s@1").err
    run("s", seeds=2)
    for name in ("s@2", "s@0", "s@", "s@x", "s@" + "9" * 5000):
        assert "Its latest earlier one is s@1" in cli("table", "s", name).err
    assert "There is no sweep 't@1'" in cli("table", "s", "t@1").err
    assert cli("table", "s@1", "--format=parquet").out.strip() == str(
        out / "sweeps/s/history/1/summary.parquet"
    )
    for names in ([], [3], None, ["s"] * 101):
        with pytest.raises(InputError):
            tune.load(names)
    assert tune.load(["s"]).summary["sweep"].tolist() == ["s"]
    (out / "sweeps/s/history/1/manifest.json").write_text("")
    assert "history/1 is damaged" in cli("table", "s@1").err
    assert tune.load("s").versions["changes"][0] == "its manifest is damaged"
    run("s@1", seeds=3)
    assert tune.load("s@1").summary["n"][0] == 3
