"""Time seqml's training steps against the fastest of its rivals, and print a Markdown table.

    python -m benchmarks.trials [WORK ...] [--device cuda] [--precision fp32 tf32 bf16] [--without compiled]

Each contender has a process of its own, and they take turns, round after round. A time is the median of the
rounds, with half the distance between their quartiles. A gain is the median of the rounds' ratios, with their
quartiles. A rival that is far behind another stops early. Compilation and a warm-up are outside the clock.
On a GPU, "seqml" is the default path and "fast" is seqml with SEQML_FAST_GPU=1.
"""

import argparse
import gc
import multiprocessing
import os
import platform
import sys
import time
from contextlib import nullcontext, suppress
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil
import torch

from benchmarks.contenders import HEADLINE, WORKS
from seqml.networks.fast.heap import keeping_freed_memory
from seqml.torch_flags import torch_settings

TURN_SECONDS = 0.3
WARM_UP_CALLS = {"cpu": 2, "cuda": 4}
FEWEST_ROUNDS, FAR_BEHIND = 3, 1.5
KEEP_FREED_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(2**36), "MALLOC_MMAP_MAX_": "0"}
ENVIRONMENTS = {
    "seqml": {},
    "fast": {"SEQML_FAST_GPU": "1"},
    "plain": {},
    "tuned": KEEP_FREED_MEMORY,
    "compiled": KEEP_FREED_MEMORY | {"TORCHINDUCTOR_COMPILE_THREADS": "1"},  # No workers beside the clock.
    "higher": KEEP_FREED_MEMORY,
}
OURS = ("seqml", "fast")


def seconds(call, device):
    """The mean time of as many calls as fill a turn."""
    began, calls = time.perf_counter(), 0
    while time.perf_counter() - began < TURN_SECONDS:
        call()
        calls += 1
    if device == "cuda":
        torch.cuda.synchronize()
    return (time.perf_counter() - began) / calls


def peak_bytes(device):
    """A process's peak on a CPU, libraries and data included, or what torch has reserved of a GPU."""
    if device == "cuda":
        return torch.cuda.max_memory_reserved()
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def serve(pipe, name, device, threads):
    """Build each work that is sent, take turns at it while told to, and then give the peak memory."""
    while True:
        try:
            work, precision = pipe.recv()
        except EOFError:
            return
        heap = keeping_freed_memory() if name in OURS else nullcontext()  # as in a trial
        with torch_settings(threads, tf32=precision != "fp32"), heap:
            call = WORKS[work].build(name, device, precision)
            for _ in range(WARM_UP_CALLS[device]):
                call()
            if device == "cuda":
                torch.cuda.synchronize()
            pipe.send(None)
            while pipe.recv():
                pipe.send(seconds(call, device))
        peak = peak_bytes(device)
        del call
        if device == "cuda":
            gc.collect()
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        pipe.send(peak)


class Contenders:
    """Their processes. One that fails prints its error and ends, and the others go on."""

    def __init__(self, options):
        self.options, self.processes, self.pipes = options, {}, {}

    def start(self, name):
        context = multiprocessing.get_context("spawn")
        self.pipes[name], theirs = context.Pipe()
        arguments = theirs, name, self.options.device, self.options.threads
        self.processes[name] = context.Process(target=serve, args=arguments)
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("MALLOC_", "SEQML_FAST_GPU"))}
        with theirs, patch.dict(os.environ, inherited | ENVIRONMENTS[name], clear=True):
            self.processes[name].start()

    def stop(self, *names):
        for name in names:
            self.pipes.pop(name).close()
        for name in names:
            self.processes.pop(name).join()

    def ask(self, names, message):
        """The answers of those that have not failed, who work on it at the same time."""
        names, answers = [name for name in names if name in self.pipes], {}
        for name in names:
            with suppress(OSError):
                self.pipes[name].send(message)
        for name in names:
            try:
                answers[name] = self.pipes[name].recv()
            except (EOFError, OSError):
                self.stop(name)
        return answers

    def race(self, names, work, precision):
        """The times and the peak memory of each that did not fail."""
        for name in set(names) - self.pipes.keys():
            self.start(name)
        times = {name: [] for name in self.ask(names, (work, precision))}
        running = list(times)
        for number in range(1, self.options.rounds + 1):
            for name in running:
                times[name] += self.ask([name], True).values()
            running = [name for name in reversed(running) if name in self.pipes]
            if number == FEWEST_ROUNDS:
                rivals = {name: min(times[name]) for name in running if name not in OURS}
                behind = [name for name in rivals if rivals[name] > FAR_BEHIND * min(rivals.values())]
                running = [name for name in running if name not in behind]
        peaks = self.ask(names, False)
        if self.options.device == "cpu":  # A heap remembers earlier works, and CUDA is slow to start.
            self.stop(*self.processes)
        return {name: times[name] for name in peaks}, peaks


def duration(times):
    low, median, high = np.quantile(times, [0.25, 0.5, 0.75])
    return f"{1000 * median:,.{int(median < 0.1)}f} ms ± {(high - low) / 2 / median:.0%}"


def gain(times, name, others):
    """The speed of `name` over that of the fastest of `others`, each time set against its own round's."""
    quartiles = {
        other: np.quantile(
            [b / a for a, b in zip(times[name], times[other], strict=False)], [0.25, 0.5, 0.75]
        )
        for other in others
        if {name, other} <= times.keys()
    }
    if not quartiles:
        return "", None
    fastest = min(quartiles, key=lambda other: quartiles[other][1])
    low, median, high = quartiles[fastest]
    return f"{median:.2f}x {fastest} ({low:.2f} to {high:.2f})", fastest


def entrants(work, options):
    names = ["seqml", *["fast"] * (options.device == "cuda"), *WORKS[work].rivals]
    return [name for name in names if name not in options.without]


def row(contenders, work, precision):
    """The table's cells for a work, by column."""
    names = entrants(work, contenders.options)
    lacking = {name: [each for each in WORKS[work].needs(name) if not find_spec(each)] for name in names}
    times, peaks = contenders.race([name for name in names if not lacking[name]], work, precision)
    cells = {name: f"needs {lacking[name][0]}" if lacking[name] else "failed" for name in names}
    cells |= {"Work": work} | {name: duration(own) for name, own in times.items()}
    cells["Gain"], rival = gain(times, "seqml", WORKS[work].rivals)
    cells["Gain of fast"], _ = gain(times, "fast", ["seqml"])
    cells["Peak GB"] = ", ".join(
        f"{name} {peaks[name] / 1e9:.2f}" for name in (*OURS, rival) if name in peaks
    )
    return cells


def parse():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    known = f"all, or some of {', '.join(WORKS)}; by default the first {len(HEADLINE)}"
    parser.add_argument("works", nargs="*", metavar="WORK", default=list(HEADLINE), help=known)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--precision", nargs="+", choices=["fp32", "tf32", "bf16"], default=["fp32"])
    parser.add_argument("--without", nargs="+", choices=list(ENVIRONMENTS), default=[])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    if options.works == ["all"]:
        options.works = list(WORKS)
    if unknown := set(options.works) - WORKS.keys():
        parser.error(f"there is no work {min(unknown)!r}")
    if min(options.rounds, options.threads) < 1:
        parser.error("--rounds and --threads must be at least 1")
    return options


def main():
    options = parse()
    machine = torch.cuda.get_device_name() if options.device == "cuda" else platform.machine()
    print(f"{machine}, {psutil.cpu_count()} CPUs, threads: {options.threads}, torch {torch.__version__}")
    names = [name for name in ENVIRONMENTS if any(name in entrants(work, options) for work in options.works)]
    columns = ["Work", *names, "Gain", *["Gain of fast"] * ("fast" in names), "Peak GB"]
    contenders, failed = Contenders(options), False
    try:
        for precision in options.precision:
            print(f"\n{precision}, {options.rounds} rounds\n\n| {' | '.join(columns)} |")
            print("| --- |" + " ---: |" * (len(columns) - 1), flush=True)
            for work in options.works:
                cells = row(contenders, work, precision)
                print(f"| {' | '.join(cells.get(column, '') for column in columns)} |", flush=True)
                failed |= "failed" in cells.values()
    finally:
        contenders.stop(*contenders.processes)
    sys.exit(int(failed))


if __name__ == "__main__":
    main()
