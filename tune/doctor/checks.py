"""Tiny trials on the CPU, on each kind of card without the fast paths and with them, and in a sweep."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from seqml.devices import ANOTHER_BUILD, fast_gpu
from tune.records.import_path import import_path

ANSWER = "answer "
LIMIT_SECONDS, SWEEP_SECONDS = 60, 180
LOSS_TOLERANCE, ACCURACY_TOLERANCE = 5e-3, 5.0
"""Relative, and in points."""

GREY = "grey"
"""The made-up data set with one channel, as Omniglot has."""

_SMALL = {"shots": 2, "queries": 3, "image_size": 12, "steps": 6}
_CONV = {"filters": 12, "depth": 2}
_TASKS = _SMALL | _CONV | {"dataset": GREY, "length": 2, "meta_batch": 4, "eval_length": 3, "eval_runs": 4}
_DOMAINS = _SMALL | {"protocol": "domains", "domains": ["a"], "meta_batch": 2, "eval_tasks": 8}
TRIALS: dict[str, dict[str, Any]] = {
    "seqfomaml": _TASKS | {"inner_steps": 1},
    "seqmaml": _TASKS | {"inner_steps": 1, "meta_gradient": "second"},
    "gemcl": _TASKS | {"inner": "gemcl", "labels": "growing", "eval_ways": 3},
    "protonet with er": _DOMAINS | _CONV | {"domains": ["a", "b"], "method": "er"},
    "anil": _DOMAINS | _CONV | {"learner": "anil", "trunk_norm": "shared_bn"},
    "maml": _DOMAINS | _CONV | {"learner": "maml", "inner_steps": 1},
    "r2d2 on resnet12": _DOMAINS | {"learner": "r2d2", "backbone": {"name": "resnet12", "widths": [5, 8]}},
}
TIMED: dict[str, dict[str, Any]] = {
    "SeqFOMAML": {"dataset": GREY, "length": 5},
    "Protonet": {"protocol": "domains", "domains": ["a"]},
}
"""At the papers' sizes."""


@dataclass(frozen=True)
class Finding:
    subject: str
    text: str
    fault: bool = False
    """Whether trials, as this machine would run them, are affected."""


def findings() -> Iterator[Finding]:
    described, error = _ask({"build": ["build"], "cards": ["cards"]})
    cards: dict[str, str] = described.get("cards", {})
    if "build" in described:
        yield Finding("torch", described["build"])
    listed = "\n".join(f"{device}: {kind}" for device, kind in cards.items())
    yield Finding("Cards", error or listed or "torch sees none, so trials run on the CPU", bool(error))
    cpu, error = _ask(_trials("cpu"))
    yield Finding("cpu", error or f"ok: {len(TRIALS)} tiny trials ran", bool(error))
    first_of_kind = {kind: device for device, kind in reversed(cards.items())}
    for device in sorted(first_of_kind.values()):
        yield from _card(device, cpu)
    swept, error = _ask({"a sweep": ["sweep"]}, seconds=SWEEP_SECONDS)
    yield Finding("sweep", error or swept["a sweep"], bool(error))


def _card(device: str, cpu: dict[str, Any]) -> Iterator[Finding]:
    timed = {name: ["step_seconds", device, settings] for name, settings in TIMED.items()}
    usual, error = _ask({"start": ["unusable", device]} | _trials(device) | timed)
    if reason := usual.get("start"):
        ways_out = f"Run sweeps with resources.gpus=0, or {ANOTHER_BUILD}."
        yield Finding(device, f"FAILED: torch cannot use it: {reason}\n{ways_out}", True)
        return
    right, verdict = _verdict(usual, cpu, error)
    steps = [f"a {name} step takes {1000 * usual[name]:,.1f} ms" for name in TIMED if name in usual]
    yield Finding(device, "\n".join([verdict, *steps]), not right)

    fast, error = _ask({"start": ["fused", device]} | _trials(device) | timed, fast=True)
    right, verdict = _verdict(fast, cpu, error)
    gains = {name: usual[name] / fast[name] for name in TIMED if name in usual and name in fast}
    lines = [verdict, *(f"a {name} step is {gain:.2f} times as fast" for name, gain in gains.items())]
    if fast.get("start") is False:
        lines.append("without the fused kernels: they need Triton, a C compiler, Python.h and capability 8.0")
    wanted = right and len(gains) == len(TIMED) and min(gains.values()) > 1
    if right:
        lines.append(f"the fast paths are right here, {'and' if wanted else 'but not always'} faster")
    lines.append("set SEQML_FAST_GPU=1" if wanted else "leave SEQML_FAST_GPU unset")
    yield Finding(f"{device} fast", "\n".join(lines), not right and fast_gpu())


def _trials(device: str) -> dict[str, list[Any]]:
    return {name: ["losses", device, settings] for name, settings in TRIALS.items()}


def _verdict(card: dict[str, Any], cpu: dict[str, Any], error: str | None) -> tuple[bool, str]:
    faults, largest = [error] if error else [], 0.0
    for name in (name for name in TRIALS if name in card):
        if name not in cpu:
            faults.append(f"FAILED in {name}: the CPU gave nothing to compare it with")
            continue
        pairs = zip(card[name]["losses"], cpu[name]["losses"], strict=True)
        loss = max(abs(ours / theirs - 1) for ours, theirs in pairs)
        points, largest = abs(card[name]["accuracy"] - cpu[name]["accuracy"]), max(largest, loss)
        if loss > LOSS_TOLERANCE or points > ACCURACY_TOLERANCE:
            faults.append(
                f"FAILED in {name}: a loss is {loss:.2%} off the CPU's, and ACC {points:.1f} points"
            )
    return not faults, "\n".join(faults) or f"ok: {len(TRIALS)} trials give the CPU's losses to {largest:.0e}"


def _ask(
    questions: dict[str, list[Any]], fast: bool = False, seconds: int = LIMIT_SECONDS
) -> tuple[dict[str, Any], str | None]:
    """Return a new process's answers, and what ended it if it did not give them all."""
    command = [sys.executable, "-P", "-m", "tune.doctor.child", json.dumps(list(questions.values()))]
    variables = os.environ | {"SEQML_FAST_GPU": str(int(fast)), "PYTHONPATH": import_path()}
    try:
        done = subprocess.run(command, env=variables, capture_output=True, timeout=seconds)
    except subprocess.TimeoutExpired as late:
        output, ending = late.stdout or b"", f"there was no answer within {seconds} s"
    else:
        output, ending = done.stdout, _ending(done.returncode, done.stderr.decode(errors="replace"))
    lines = [line for line in output.decode(errors="replace").split("\n") if line.startswith(ANSWER)]
    answers = {
        name: json.loads(line.removeprefix(ANSWER)) for name, line in zip(questions, lines, strict=False)
    }
    return answers, next((f"FAILED in {name}: {ending}" for name in questions if name not in answers), None)


def _ending(code: int, errors: str) -> str:
    """Describe how the process ended, with its traceback's last frame and message."""
    how = (
        f"the process was ended by a signal: {signal.strsignal(-code)}" if code < 0 else "it raised an error"
    )
    _, frame, last = errors.rpartition('  File "')
    return "\n".join([how, *(frame + last).strip().splitlines()[:12]])
