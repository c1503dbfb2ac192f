"""`seqml doctor`, with real processes on the CPU, and with made-up answers for a card."""

import subprocess
import sys
from pathlib import Path

import pytest

from tune.doctor import checks, facts

RIGHT = {"losses": [1.5, 1.25], "accuracy": 40.0}
CARDS = {"cuda:0": "H100", "cuda:1": "H100", "cuda:2": "A100"}
ABSENT = ("ray", "optuna", "pandas", "matplotlib", "pooch", "ruamel", "tensorboardX", "httpx", "higher")


@pytest.fixture
def machine(monkeypatch):
    """What a card answers on the default and the fast path. An answer that is an error ends its process."""
    given = {False: {"start": None}, True: {"start": True}, "host": {}, "asked": []}

    def ask(questions, fast=False, seconds=None):
        own = given[fast] if "start" in questions else given["host"]
        given["asked"] += questions.get("start", [])[1:]
        usual = {"build": "2.11", "cards": CARDS, "a sweep": "ok"}
        usual |= dict.fromkeys(checks.TIMED, 0.01 if fast else 0.03)
        answers = {}
        for name in questions:
            if isinstance(answer := (usual | own).get(name, RIGHT), Exception):
                return answers, f"FAILED in {name}: {answer}"
            answers[name] = answer
        return answers, None

    monkeypatch.setattr(checks, "_ask", ask)
    monkeypatch.delenv("SEQML_FAST_GPU", raising=False)
    return given


def test_each_kind_of_card_is_checked_once(machine, cli):
    done = cli("doctor")
    assert done.code == 0
    assert machine["asked"] == ["cuda:0", "cuda:0", "cuda:2", "cuda:2"]
    for text in ("takes 30.0 ms", "3.00 times as fast", "right here, and faster", "set SEQML_FAST_GPU=1"):
        assert text in done.out


@pytest.mark.parametrize(
    ("fast", "answers", "chosen", "code", "text"),
    [
        (False, {"anil": RIGHT | {"losses": [1.5, 1.3]}}, "0", 1, "anil: a loss is 4.00% off"),
        (False, {"anil": RIGHT | {"accuracy": 20.0}}, "0", 1, "ACC 20.0 points"),
        (False, {"start": "the driver is too old"}, "0", 1, "resources.gpus=0"),
        (False, {"maml": OSError("misaligned address")}, "0", 1, "maml: misaligned address"),
        (True, {"maml": OSError("no compiler")}, "0", 0, "leave SEQML_FAST_GPU unset"),
        (True, {"maml": OSError("no compiler")}, "1", 1, "failed: cuda:0 fast, cuda:2 fast"),
        (True, {"Protonet": 0.04}, "1", 0, "right here, but not always faster"),
        (True, {"start": False}, "1", 0, "without the fused kernels"),
    ],
)
def test_the_exit_code_is_about_the_paths_in_use(
    fast, answers, chosen, code, text, machine, cli, monkeypatch
):
    monkeypatch.setenv("SEQML_FAST_GPU", chosen)
    machine[fast] |= answers
    done = cli("doctor")
    assert (done.code, text in done.out) == (code, True)
    assert "cuda:2" in machine["asked"]


def test_the_cpu_is_checked_though_the_driver_crashes(machine, cli):
    machine["host"]["cards"] = OSError("Segmentation fault")
    done = cli("doctor")
    assert (done.code, "ok: 7 tiny trials ran" in done.out, "failed: Cards" in done.out) == (1, True, True)


def test_no_secret_is_shown_and_a_broken_fact_is_passed_over(machine, cli, monkeypatch, out):
    hidden = {"SEQML_TOKEN": "hush", "SEQML_SERVER": "http://me:hush@127.0.0.1", "RAY_AUTH_TOKEN": "hush"}
    for name, value in (hidden | {"SEQML_FAST_GPU": "\x1b[2J"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(facts, "_memory", lambda: 1 / 0)
    done = cli("doctor")
    assert "hush" not in done.out + done.err
    for text in ("SEQML_TOKEN is set", r"SEQML_FAST_GPU=\x1b[2J", "unknown: ZeroDiv", f"{out} (not there"):
        assert text in done.out
    assert (done.code, out.exists()) == (0, False)


@pytest.mark.parametrize(
    ("ending", "said"),
    [
        ("os.kill(os.getpid(), 9)", "ended by a signal: Killed"),
        ("raise OSError('no libcuda')", "OSError: no libcuda"),
        ("time.sleep(30)", "no answer within 1 s"),
    ],
)
def test_a_process_that_ends_badly_keeps_its_answers(ending, said, monkeypatch):
    script, run = f"import os, time\nprint('noise\\n{checks.ANSWER}7', flush=True)\n{ending}", subprocess.run
    monkeypatch.setattr(subprocess, "run", lambda _, **how: run([sys.executable, "-S", "-c", script], **how))
    answers, error = checks._ask({"first": [], "second": []}, seconds=1 if "sleep" in ending else 60)
    assert answers == {"first": 7}
    assert error.startswith("FAILED in second")
    assert said in error


def test_a_cards_questions_have_answers(monkeypatch):
    from tune.doctor import child

    monkeypatch.setattr(child, "TIMED_SECONDS", 0.01)
    assert child.unusable("cpu") is None
    for settings in checks.TIMED.values():
        small = {"image_size": 4, "depth": 1, "filters": 2, "meta_batch": 1}
        assert child.step_seconds("cpu", settings | small) > 0


@pytest.mark.slow
def test_it_and_the_gpu_tests_need_few_libraries(tmp_path, monkeypatch):
    for name in ABSENT:
        (tmp_path / f"{name}.py").write_text("raise ImportError('it is not installed')")
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:{Path(__file__).parents[3]}")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    script = "import benchmarks.trials, tests.conftest, tests.seqml.fast.test_gpu, tune.cli; tune.cli.main()"
    done = subprocess.run(
        [sys.executable, "-c", script, "doctor"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "ok: 7 tiny trials ran" in done.stdout
    assert "not checked, since Ray cannot be imported" in done.stdout


@pytest.mark.ray
@pytest.mark.slow
def test_it_runs_a_trial_as_a_sweep_would(monkeypatch, cli):
    """Here as on macOS, where a trial's process is spawned."""
    monkeypatch.setenv("SEQML_START_METHOD", "spawn")
    done = cli("doctor")
    assert (done.code, "ok: a trial ran on a local Ray" in done.out) == (0, True), done.out
