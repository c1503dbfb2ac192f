"""A store that the first release wrote, with its sweep files and what it computed from them.

`methods` has a user's method and a superseded failure, `tuned` a search, `diverged` two diverged trials, and
`interrupted` three checkpoints. The archive is never made again.
"""

import json
import shutil
import tarfile
from pathlib import Path

import pandas as pd
import pytest

import tune
from seqml.protocols.metrics import of_split
from seqml.runtime import revisions
from seqml.runtime.checkpoints import Checkpoints
from seqml.runtime.result import Result
from seqml.runtime.trial import run_trial
from tests.golden.images import write_images
from tests.tune.sweeps import real, stored
from tune.execution.rerun import compare
from tune.storage.migrations.provenance import FIRST_RELEASE
from tune.storage.store import Store
from tune.storage.stored_trial import find

FINISHED = ("methods", "tuned", "diverged")


@pytest.fixture(autouse=True)
def released(out, monkeypatch):
    with tarfile.open(Path(__file__).with_name("format-1.tar.gz")) as archive:
        archive.extractall(out.parent, filter="data")
    write_images(out.parent / "data")
    monkeypatch.setenv("SEQML_DATA", "data")
    monkeypatch.setattr("seqml.runtime.revisions.edits", lambda: None)  # another test asks for the seal
    monkeypatch.setattr("seqml.runtime.provenance.edits", lambda: None)


def test_its_training_curves_are_a_frame(out):
    sweep = tune.load("methods")
    for trial_id in sweep.trials["trial_id"]:
        losses = sweep.curves.loc[sweep.curves["trial_id"] == trial_id, "loss"]
        assert losses.tolist() == stored(out, trial_id, "curves.json")["loss"] != []


def assert_same(frame, path, but=()):
    old = pd.read_csv(path, dtype={"trial_id": str, "code": str})
    for column in old.columns.difference(but):
        was, now = (
            each[column].astype(object).where(each[column].notna(), None).tolist() for each in (old, frame)
        )
        assert now == [pytest.approx(x, rel=1e-5) if isinstance(x, float) else x for x in was], column


def trial_files(out):
    return {path: path.read_bytes() for path in out.glob("trials/**/*") if path.is_file()}


@pytest.mark.parametrize("name", [*FINISHED, "interrupted"])
def test_its_tables_open_as_they_were_written(out, name):
    tables, folder = tune.load(name), out / "sweeps" / name
    corrected = [column for column in tables.summary if "tau" in column and name == "tuned"]
    assert_same(tables.trials, folder / "trials.csv", corrected)
    assert_same(tables.summary, folder / "summary.csv", corrected)
    if name == "tuned":
        assert_same(tables.points, folder / "points.csv")


@pytest.mark.parametrize("name", FINISHED)
def test_its_columns_keep_their_places(out, name):
    for view in ("trials", "summary"):
        old = list(pd.read_csv(out / "sweeps" / name / f"{view}.csv"))
        assert list(getattr(tune.load(name), view))[: len(old)] == old


def test_its_results_gain_the_further_metrics_from_their_scores(out):
    before, trials = trial_files(out), tune.load("methods").trials
    for row in trials.to_dict("records"):
        scores = stored(out, row["trial_id"], "scores.json")
        domains = stored(out, row["trial_id"])["config"]["domains"]
        assert [row[f"acc.{name}"] for name in domains] == scores["matrix"][-1]
        assert row["val_worst_acc"] == min(scores["val_matrix"][-1])
    assert trials["forgetting"].count() == trials["bwt"].count() > 0
    assert trial_files(out) == before
    (out / "trials" / trials["trial_id"][0] / "scores.json").unlink()
    tables = tune.load("methods")
    assert tables.trials["worst_acc"].isna().tolist() == [True] + [False] * (len(trials) - 1)
    assert pd.isna(tables.summary["worst_acc_mean"][0]) and tables.trials["acc"].equals(trials["acc"])


def test_its_comparisons_and_report(cli, out):
    effects = tune.load("methods").effects
    assert_same(
        effects[: effects["metric"].isin(["acc", "bwt", "tau"]).sum()], "expected/methods-effects.csv"
    )
    assert_same(tune.load("diverged").decay, "expected/diverged-decay.csv", ["tau_low"])
    assert cli("report", "diverged").code == 0
    assert [line.split()[:2] for line in cli("status").out.splitlines()] == [
        ["diverged", "finished"],
        ["interrupted", "stopped"],
        ["methods", "finished"],
        ["tuned", "finished"],
    ]


def test_only_its_taus_that_were_too_fast_to_measure_are_corrected(out):
    old, new = pd.read_csv(out / "sweeps/tuned/trials.csv"), tune.load("tuned").trials
    for tau in ("tau", "val_tau"):
        fast = old[tau] < 0.3
        assert fast.any() and new[tau][fast].isna().all() and (new[f"{tau}_bound"][fast] == 0.3).all()
        assert new[tau][~fast].tolist() == pytest.approx(old[tau][~fast].tolist(), rel=1e-12)


@pytest.mark.parametrize("name", FINISHED)
def test_its_sweeps_run_with_no_question_and_nothing_is_computed_or_moved(cli, out, name):
    before, tables = trial_files(out), tune.load(name)
    assert cli("sweep", f"{name}.yaml").code == (name == "diverged")
    assert (cli.runner.starts, trial_files(out)) == (0, before)
    assert tune.load(name).summary.equals(tables.summary)
    assert not (out / "sweeps" / name / "history").exists()


def test_its_interrupted_sweep_is_resumed_by_name(cli):
    pending = tune.load("interrupted").trials.query("status == 'pending'")["trial_id"].tolist()
    assert cli("resume", "interrupted").code == 0
    assert sorted(job.trial_id for job in cli.runner.jobs) == sorted(pending) != []


def test_its_sweeps_share_a_table_with_their_later_versions(cli):
    before, together = [tune.load(name) for name in FINISHED], tune.load(FINISHED)
    assert together.trials["tau"].equals(
        pd.concat([each.trials["tau"] for each in before], ignore_index=True)
    )
    assert len(together.curves) == sum(len(each.curves) for each in before)
    assert "methods, interrupted" in tune.load(["methods", "interrupted"]).summary["sweep"].tolist()
    (code,) = Path().glob("*.py")
    code.write_text(code.read_text() + "# edited\n")
    assert cli("sweep", "methods.yaml").code == 0
    assert tune.load("methods@1").summary.equals(before[0].summary)
    both = tune.load(["methods@1", "methods"]).summary
    assert both.filter(like="hash.").nunique().tolist() == [2] and len(both) == len(before[0].summary) + 1


def test_its_search_goes_on_from_its_points(cli):
    before, cli.runner.trial = tune.load("tuned").points, real
    assert cli("sweep", "tuned.yaml", "search.trials=15").code == 0
    assert tune.load("tuned").points["lr"][:14].equals(before["lr"])
    assert sum(job.seed == 0 for job in cli.runner.jobs) == 1


def test_its_checkpoints_are_gone_on_from(cli, out, monkeypatch):
    def resume(queue, resources, launch):
        while job := queue.take():
            saving = Checkpoints(60, lambda _: None, pytest.fail, queue.checkpoint(job))
            queue.finished(job, run_trial(job.config, job.seed, job.datasets, checkpoints=saving))

    monkeypatch.setattr("tune.execution.trial_queue.run_on_ray", resume)
    done = cli("sweep", "interrupted.yaml")
    assert (done.code, done.err.count("goes on from its checkpoint")) == (0, 3)
    for trial_id, losses in json.loads(Path("expected/unbroken-losses.json").read_text()).items():
        assert stored(out, trial_id, "curves.json")["loss"] == pytest.approx(losses, rel=1e-2)
        assert stored(out, trial_id)["provenance"]["resumed"][0]["code"] == FIRST_RELEASE
        result = stored(out, trial_id)
        costs = [name for name in result["metrics"] if name.startswith("cost.")]
        assert costs == ["cost.state"] * (result["config"]["protocol"] == "tasks"), "it kept none of training"


def test_a_correction_makes_stale_only_what_used_the_part_and_another_sweep_keeps_its_table(cli, monkeypatch):
    monkeypatch.setitem(revisions.CORRECTIONS, "method block-lr", ["its rates were too large"])
    before, cli.runner.trial = tune.load("methods").trials, real
    done = cli("sweep", "methods.yaml", "--name=other")
    assert done.code == 2
    assert "3 trials: method block-lr is corrected in revision 2: its rates were too large" in done.err
    assert cli("sweep", "methods.yaml", "--name=other", "--stale=rerun").code == 0
    assert [job.config.method for job in cli.runner.jobs] == ["block-lr"] * 3
    assert tune.load("methods").trials.equals(before)


@pytest.mark.parametrize("damage", ["digit", "scores.json", "curves.json", "weights.safetensors"])
def test_damage_is_seen_although_it_has_no_checksums(cli, out, damage):
    trial_id, cli.runner.trial = tune.load("methods").trials["trial_id"][0], real
    path = out / "trials" / trial_id / damage.replace("digit", "result.json")
    content = path.read_bytes()
    path.write_bytes(
        content.replace(b'"acc": 4', b'"acc": 9').replace(b'"acc": 5', b'"acc": 9')
        if damage == "digit"
        else bytes(len(content))
    )
    assert path.read_bytes() != content
    assert "runs again" in cli("sweep", "methods.yaml").err
    assert [job.trial_id for job in cli.runner.jobs] == [trial_id]


def test_rerun_does_not_take_the_other_solver_of_tau_for_a_difference(out):
    file = find(Store(), tune.load("diverged").trials["trial_id"][0])
    scores = json.loads(file.attachment("scores.json"))
    figures = of_split(scores, "test", ways=3)
    figures |= {f"val_{name}": value for name, value in of_split(scores, "val", ways=3).items()}
    assert figures.keys() == file.metrics.keys() and figures != file.metrics
    again = Result(file.trial_id, "done", file.config, file.seed, figures, provenance=file.provenance)
    assert compare(file, again).result == []


@pytest.mark.parametrize("name", ["methods", "tuned"])
def test_its_models_give_their_stored_accuracies(out, name):
    for trial_id in tune.load(name).trials.trial_id[::2]:
        matrix = stored(out, trial_id, "scores.json")["matrix"]
        for domain, expected in enumerate(matrix[-1] if name == "methods" else matrix[0]):
            model = tune.load_model(trial_id, domain=domain)
            right = [(model.predict(*episode) == labels).mean() for *episode, labels in model.episodes()]
            assert 100 * sum(right) / len(right) == pytest.approx(expected)


@pytest.mark.parametrize("name", ["tuned", "interrupted"])
def test_without_its_trials_those_that_had_ended_are_missing(out, name):
    ended = tune.load(name).trials["status"] != "pending"
    shutil.rmtree(out / "trials")
    assert tune.load(name).trials["status"].tolist() == ["missing" if each else "pending" for each in ended]


def test_gc_takes_nothing_that_it_reports_and_an_export_has_its_tables(cli, out):
    before, tables = trial_files(out), tune.load("methods")
    assert cli("export", "methods", "copy").code == cli("gc", "--yes").code == 0
    assert [path.parts[-3:] for path in before.keys() - trial_files(out).keys()] == [
        ("superseded", "1", "result.json")
    ]
    for store in (out, Path("copy")):
        assert tune.load("methods", store).trials.equals(tables.trials)
        assert list(store.glob("methods/*/anchor.py"))


def test_reading_it_writes_nothing(out):
    before = {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}
    tables = tune.load([*FINISHED, "interrupted"])
    assert len(tables.curves) and len(tables.decay)
    tune.load_model(tables.trials["trial_id"][0])
    assert {path: path.read_bytes() for path in out.rglob("*") if path.is_file()} == before
