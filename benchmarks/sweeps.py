"""Time what a sweep costs besides its trials, by running the real command on generated data.

    python -m benchmarks.sweeps [overhead] [workers] [stored]

It needs Linux and two idle cores. The stores are temporary, in TMPDIR.
"""

import argparse
import json
import multiprocessing
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import psutil

import seqml
import tune
from tune.execution.ray.driver_process import session_members
from tune.planning.plan import make_plan
from tune.spec.sweep_file import open_sweep
from tune.storage.result_file import contents
from tune.storage.store import Store

SMALL = {"image_size": 8, "depth": 2, "filters": 4, "shots": 1, "queries": 2, "steps": 2, "meta_batch": 1}
TINY = SMALL | {"protocol": "domains", "domains": ["synthetic-shapes", "synthetic-colours"], "eval_tasks": 4}
CURVED = SMALL | {"dataset": "synthetic-shapes", "length": 2, "inner_steps": 1, "eval_runs": 1}
"""Tiny too, but with the paper's 100 tasks of evaluation, so that every cell has two curves to fit."""
REAL = {"dataset": "synthetic-glyphs", "length": 3, "steps": 2, "eval_length": 10, "eval_runs": 1}
"""The paper's network and episodes, for a few steps."""


@dataclass
class Sample:
    """The controller, which is the command's process and its Ray driver, once some trials have ended."""

    ended: int
    wall: float
    cpu: float
    peak_bytes: int
    all_cpu: float
    """With Ray's processes, the workers and their trials, ended ones too."""


@dataclass
class Timing:
    seconds: float = 0.0
    to_run: int = 0
    samples: list[Sample] = field(default_factory=list)

    def per_trial(self, quantity):
        """From the first trial's end on, so without the start-up."""
        first, last = self.samples[0], self.samples[-1]
        return (getattr(last, quantity) - getattr(first, quantity)) / (last.ended - first.ended)


def write_sweep(folder, trial, cells, seeds):
    rates = [(1000 + number) / 1e6 for number in range(cells)]
    sweep = {"trial": trial, "grid": {"lr": rates}, "seeds": seeds, "resources": {"gpus": 0}}
    folder.mkdir(exist_ok=True)
    (folder / "s.yaml").write_text(json.dumps(sweep))
    return folder


def family(command):
    """A command's process and its descendants, with the others in their sessions, as Ray's are."""
    children = command.children(recursive=True)
    return {command, *children, *(member for child in children for member in session_members(child.pid))}


def sample(pid, ended):
    command = psutil.Process(pid)
    [driver] = command.children()
    statuses = [Path(f"/proc/{process.pid}/status").read_text() for process in (command, driver)]
    peak = sum(1024 * int(status.split("VmHWM:")[1].split()[0]) for status in statuses)
    cpu = sum(sum(process.cpu_times()[:2]) for process in (command, driver))
    all_cpu = sum(sum(process.cpu_times()[:4]) for process in family(command))
    return Sample(ended, time.perf_counter(), cpu, peak, all_cpu)


def run(folder, workers=2):
    timing, began = Timing(), time.perf_counter()
    with subprocess.Popen(
        [sys.executable, "-m", "tune", "sweep", folder / "s.yaml", "--out", folder / "runs"],
        env=os.environ | {"RAY_OVERRIDE_RESOURCES": json.dumps({"CPU": workers})},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        for line in process.stderr:
            if planned := re.search(r"([\d,]+) to run$", line):
                timing.to_run = int(planned[1].replace(",", ""))
            elif not (done := re.match(r"\[(\d+)/\d+\] done", line)):
                print(line, end="", file=sys.stderr)
            elif int(done[1]) % 10 == 1:
                with suppress(psutil.Error, OSError, ValueError, IndexError):  # it has just ended
                    timing.samples.append(sample(process.pid, int(done[1])))
    if process.returncode:
        sys.exit(f"The sweep in {folder} ended with code {process.returncode}")
    timing.seconds = time.perf_counter() - began
    return timing


def answer_seconds(folder):
    """The median of three runs of a sweep that is fully stored."""
    timings = [run(folder) for _ in range(3)]
    assert not any(timing.to_run for timing in timings)
    return statistics.median(timing.seconds for timing in timings)


def trial_seconds(folder):
    return tune.load("s", folder / "runs").trials["seconds"].mean()


def tiny_seconds(_):
    seqml.train(TINY, device="cpu")
    return statistics.mean(seqml.train(TINY | {"seed": seed}, device="cpu").seconds for seed in range(50))


def bare_tiny_seconds():
    """A tiny trial with no sweep around it, in a warm process, while the other core does the same."""
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        return statistics.mean(pool.map(tiny_seconds, range(2), chunksize=1))


def overhead(root):
    costs = []
    for trials in (200, 2000):
        folder = write_sweep(root / f"tiny-{trials}", TINY, trials // 10, 10)
        timing = run(folder)
        costs.append(timing.per_trial("cpu"))
        name = f"{trials:,} tiny trials"
        yield name, f"{timing.seconds:.1f} s in all, {timing.seconds / trials:.3f} s a trial"
        own = f"a trial itself takes {1000 * trial_seconds(folder):.0f} ms"
        yield "  after start-up", f"one ends every {1000 * timing.per_trial('wall'):.0f} ms; {own}"
        peak = timing.samples[-1].peak_bytes / 1e6
        yield "  the controller", f"{1000 * costs[-1]:.1f} ms of CPU a trial, {peak:.0f} MB at its peak"
        whole, bare = 1000 * timing.per_trial("all_cpu"), 1000 * bare_tiny_seconds()
        yield (
            "  all processes",
            f"{whole:.1f} ms of CPU a trial: {whole - bare:.1f} over a bare one's {bare:.1f}",
        )
        yield "  again, all stored", f"{answer_seconds(folder):.1f} s"
    yield "Controller's cost a trial, 2,000 over 200", f"{costs[1] / costs[0]:.2f}x"


def bare_seconds(_):
    return seqml.train(REAL, device="cpu").seconds


def ceiling():
    """What two bare processes gain over one: cores that share a cache or a host give less than 2."""
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        turns = [statistics.mean(pool.map(bare_seconds, range(count))) for count in (2, 1, 2, 2, 1)]
    _warm_up, one, two, two_again, one_again = turns
    return 2 * (one + one_again) / (two + two_again)


def workers(root):
    seconds, busy = [], []
    for count in (1, 2):
        folder = write_sweep(root / f"real-{count}", REAL, 3, 4)
        seconds.append(run(folder, count).seconds)
        busy.append(12 * trial_seconds(folder) / seconds[-1])
        own = f"a trial itself takes {trial_seconds(folder):.1f} s"
        yield f"12 real trials on {count} worker{'s' * (count > 1)}", f"{seconds[-1]:.1f} s in all; {own}"
    yield "Two workers over one, start-up included", f"{seconds[0] / seconds[1]:.2f}x"
    # A shared machine's speed drifts between the two runs, which this ratio does not feel.
    yield (
        "  the same in trials running at once",
        f"{busy[1]:.2f} over {busy[0]:.2f}: {busy[1] / busy[0]:.2f}x",
    )
    yield "  two processes over one, with no Ray or start-up", f"{ceiling():.2f}x"


def fill(folder):
    """Store under every trial's id a copy of the first cell's real result for that seed."""
    from seqml.runtime.trial import run_trial

    store, cells = Store(folder / "runs"), make_plan(open_sweep(folder / "s.yaml"), None).trials
    for number, model in enumerate(cells[0]):
        result = run_trial(model.config, model.seed, model.datasets)
        store.trial(model.trial_id).save(result)
        for job in (cell[number] for cell in cells[1:]):
            copy = store.trials / job.trial_id
            copy.mkdir()
            *beside, (_, record) = contents(
                replace(result, trial_id=job.trial_id, config=job.config.nested())
            ).items()
            (copy / "result.json").write_bytes(record)
            for name, _ in beside:
                (copy / name).hardlink_to(store.trials / model.trial_id / name)


def stored(root):
    for name, trial, cells, seeds in (("domains", TINY, 10_000, 2), ("tasks", CURVED, 4000, 5)):
        folder = write_sweep(root / f"stored-{name}", trial, cells, seeds)
        fill(folder)
        yield f"Plan and tabulate 20,000 stored, {cells:,} cells of {name}", f"{answer_seconds(folder):.1f} s"


def main(description, *functions):
    """Run the functions that the command line names, and print the figures that they yield."""
    parts = {part.__name__: part for part in functions}
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}; by default all")
    chosen = parser.parse_args().parts or parts
    if unknown := set(chosen) - parts.keys():
        parser.error(f"there is no part {min(unknown)!r}")
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(f"{processor[1] if processor else 'CPU'}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    with tempfile.TemporaryDirectory() as root:
        for part in chosen:
            for name, figure in parts[part](Path(root)):
                print(f"{name:57} {figure}", flush=True)


if __name__ == "__main__":
    main(__doc__, overhead, workers, stored)
