"""The commands, in this process."""

import os
import signal

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import seqml
import tune
from tests.tune.sweeps import DOMAINS, TASKS, real, scripted, stored, sweep_of
from tune.spec.sweep_file import open_sweep


def arguments(settings):
    return [f"{key}={value}" for key, value in settings.items()]


@pytest.fixture
def images(tmp_path):
    """A data folder with the set `mine`, in which one validation class has only three images."""
    rng = np.random.default_rng(0)
    for split in ("train", "val", "test"):
        for number in range(5):
            folder = tmp_path / "data/mine" / split / f"{split}{number}"
            folder.mkdir(parents=True)
            for image in range(3 if folder.name == "val2" else 6):
                Image.fromarray(rng.integers(0, 256, (8, 8), np.uint8)).save(folder / f"{image}.png")
    return tmp_path / "data"


def test_a_small_class_in_any_cell_is_refused_before_anything_runs(cli, out, images):
    sweep = sweep_of(TASKS | {"dataset": "mine"}, grid={"shots": [1, 2]})
    run = cli("sweep", sweep, "--data", images)
    assert run.code == 2
    assert all(part in run.err for part in ("val2", "is 4", "only 3", "shots=2"))
    assert cli.runner.starts == 0
    assert not out.exists()


def test_the_data_folder_may_come_from_the_environment(out, runner, images, monkeypatch):
    monkeypatch.setenv("SEQML_DATA", str(images))
    assert tune.sweep(sweep_of(TASKS | {"dataset": "mine"})).summary["complete"].all()


def test_every_seed_gets_the_same_disjoint_splits(out, runner, images):
    for folder in sorted(images.glob("mine/*/*")):
        for copy in "abc":
            (images / "flat").mkdir(exist_ok=True)
            for image in folder.iterdir():
                (images / "flat" / (folder.name + copy)).mkdir(exist_ok=True)
                os.link(image, images / "flat" / (folder.name + copy) / image.name)
    for seed in (0, 1):
        tune.sweep(sweep_of(TASKS | {"dataset": "flat", "ways": 2}, seeds=[seed]), data=images)
    first, second = ([split.classes for split in job.datasets["flat"].splits.values()] for job in runner.jobs)
    assert first == second
    assert sum(map(len, first)) == len(set().union(*first)) == 45


def test_bad_input_exits_2_before_a_download(cli, out, monkeypatch):
    monkeypatch.delattr("seqml.data.loading.download")
    run = cli("sweep", sweep_of(TASKS, grid={"dataset": ["omniglot", "nowhere"]}))
    assert (run.code, run.out) == (2, "")
    assert run.err.startswith("error: There is no data set nowhere")
    run = cli("sweep", sweep_of(TASKS | {"ways": 20}, grid={"dataset": ["omniglot", "synthetic-shapes"]}))
    assert (run.code, "ways is 20" in run.err) == (2, True)
    assert not out.exists()


def test_an_error_cannot_move_the_cursor(cli):
    run = cli("sweep", sweep_of({"\x1b[2J": 1}))
    assert run.code == 2
    assert "\\x1b[2J" in run.err and "\x1b" not in run.err


def test_dry_run(cli, out):
    sweep = sweep_of(grid={"lr": [0.1, 0.2]}, seeds=2)
    assert "2 cells, 2 seeds, 4 trials, 0 stored, 4 to run" in cli("sweep", sweep, "--dry-run").out
    assert not out.exists()
    cli("sweep", sweep, "grid.lr=0.1")
    before = {path: path.stat().st_mtime_ns for path in out.rglob("*")}
    run = cli("sweep", sweep, "seeds=3", "--dry-run")
    assert run.code == 0
    assert [line.strip() for line in run.out.splitlines()] == [
        "2/3 stored  lr=0.1",
        "0/3 stored  lr=0.2",
        "s: 2 cells, 3 seeds, 6 trials, 2 stored, 4 to run",
    ]
    assert before == {path: path.stat().st_mtime_ns for path in out.rglob("*")}


def test_dry_run_says_what_it_would_download(cli, monkeypatch):
    monkeypatch.delattr("seqml.data.loading.download")
    run = cli("sweep", sweep_of(TASKS, grid={"dataset": ["omniglot", "synthetic-shapes"]}), "--dry-run")
    assert run.code == 0
    assert "2 trials, 0 stored" in run.out
    assert "Would download omniglot" in run.out


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_an_interrupted_sweep_writes_its_tables_and_goes_on_later(cli, out, number, code):
    def trial(job):
        if job.seed == 1:
            signal.raise_signal(number)
        return scripted(job)

    cli.runner.trial = trial
    run = cli("sweep", sweep_of(seeds=3))
    assert (run.code, "same command" in run.err) == (code, True)
    assert pd.read_csv(out / "sweeps/s/trials.csv")["status"].tolist() == ["done", "pending", "pending"]
    cli.runner.trial, cli.runner.jobs = scripted, []
    assert cli("sweep", sweep_of(seeds=3)).code == 0
    assert [job.seed for job in cli.runner.jobs] == [1, 2]


def test_progress_is_plain_lines_with_the_time_left(cli, monkeypatch):
    clock = [0.0]

    def trial(job):
        clock[0] += 50
        return scripted(job)

    monkeypatch.setattr(
        "tune.monitoring.progress.time",
        type("Clock", (), dict.fromkeys(["monotonic", "time"], lambda: clock[0])),
    )
    cli.runner.trial = trial
    assert cli("sweep", sweep_of(seeds=3)).err.splitlines() == [
        "s: 1 cell, 3 trials, 0 stored, 3 to run",
        "[1/3] done seed=0 (1s, about 1m 40s left)",
        "[2/3] done seed=1 (1s, about 50s left)",
        "[3/3] done seed=2 (1s)",
    ]


def test_name_and_out(cli, out, monkeypatch):
    assert cli("sweep", sweep_of(), "--name", "50% <b>", "--out", "there").code == 0
    assert not out.exists()
    monkeypatch.setenv("SEQML_OUT", "there")
    assert "60.00" in cli("table", "50% <b>").out
    run = cli("table", "50% b")
    assert (run.code, "Did you mean '50% <b>'" in run.err) == (2, True)
    assert cli("table", "../sweeps/50% <b>").code == cli("sweep", sweep_of(), "--name", "../x").code == 2


@pytest.mark.parametrize("settings", [TASKS, DOMAINS])
def test_train_prints_what_a_sweep_stores(cli, out, settings):
    run = cli("train", *arguments(settings), "seed=3", "--device", "cpu")
    assert run.code == 0
    assert not out.exists()
    cli.runner.trial = real
    trial = tune.sweep(sweep_of(settings, seeds=[3])).trials.iloc[0]
    assert trial["trial_id"] in run.out
    scores = stored(out, trial["trial_id"], "scores.json")
    shown = scores["matrix"][-1] if settings is DOMAINS else [scores["first_curve"][-1]]
    assert all(f"{value:z.2f}" in run.out for value in [trial["acc"], trial["val_bwt"], *shown])


def test_a_sweep_stores_the_same_bits_as_train(out, runner):
    variants = {"tasks": TASKS, "domains": DOMAINS | {"method": {"name": "block-lr", "blocks": 2}}}
    runner.trial = real
    trials = tune.sweep({"name": "s", "variants": variants, "seeds": 2}).trials
    assert trials["status"].tolist() == ["done"] * 4
    for trial in trials.itertuples():
        result = seqml.train(variants[trial.variant] | {"seed": trial.seed}, device="cpu")
        assert result.trial_id == trial.trial_id
        assert stored(out, trial.trial_id)["metrics"] == result.metrics
        assert stored(out, trial.trial_id, "scores.json") == {"format": 1, **result.scores}
        assert (out / "trials" / trial.trial_id / "weights.safetensors").read_bytes() == result.weights


def test_train_exit_codes(cli):
    run = cli("train", *arguments(TASKS | {"inner_lr": 1e38}))
    assert (run.code, "diverged" in run.out) == (1, True)
    run = cli("train", "lenght=2")
    assert (run.code, "'length'" in run.err) == (2, True)
    assert cli("train", *arguments(TASKS), "--device", "abacus").code == 2


def test_presets_and_version(cli, out):
    assert cli("presets").out.count("quickstart") == 1
    (out.parent / "copy.yaml").write_text(cli("presets", "quickstart").out)
    assert open_sweep("copy.yaml") == open_sweep("quickstart")
    assert cli("presets", "../cli/__init__").code == 2
    assert cli("--version").out == f"seqml {seqml.__version__}\n"
    assert "synthetic-shapes" in cli("data", "list").out
