"""Measure how the engine bears large models and many workers, and what the service takes.

    python -m benchmarks.engine [memory] [checkpoints] [head] [service]

It runs the real commands, and needs Linux, two idle cores and 20 GB of memory. The stores are in TMPDIR.
"""

import json
import os
import re
import secrets
import shutil
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

import tune
from benchmarks.sweeps import REAL, TINY, family, main

SEQML = [sys.executable, "-m", "tune"]
VIT_B = 86_000_000


@contextmanager
def sweep(folder, workers, *options, **sections):
    folder.mkdir()
    shutil.copy(Path(__file__).with_name("loads.py"), folder)
    (folder / "s.yaml").write_text(json.dumps({"resources": {"gpus": 0}, **sections}))
    variables = os.environ | {"RAY_OVERRIDE_RESOURCES": json.dumps({"CPU": workers})}
    command = [*SEQML, "sweep", "s.yaml", *options]
    with (
        (folder / "said").open("w") as said,
        psutil.Popen(command, cwd=folder, env=variables, stdout=said, stderr=said) as process,
    ):
        try:
            yield process
        finally:
            if process.poll() is None:
                process.terminate()
    shutil.rmtree(folder)


def wait_until(condition, process):
    while not condition():
        if process.poll() is not None:
            sys.exit(f"The command ended early, with code {process.returncode}")
        time.sleep(0.2)


def running(folder):
    with suppress(FileNotFoundError):
        return len(json.loads((folder / "runs/sweeps/s/status.json").read_text())["running"])


def private_bytes(process):
    """Its resident memory that is neither shared nor backed by a file."""
    with suppress(OSError, IndexError):
        return 1024 * int(Path(f"/proc/{process.pid}/status").read_text().split("RssAnon:")[1].split()[0])
    return 0


def memory(root):
    for weights, workers in ((10_000_000, 4), (10_000_000, 8), (VIT_B, 2)):
        folder, peaks = root / "memory", [0, 0]
        trial = {key: value for key, value in TINY.items() if key not in ("depth", "filters")}
        trial |= {"backbone": {"name": "loads:wide", "weights": weights}, "steps": 2}
        with sweep(folder, workers, "--checkpoint-seconds=1", trial=trial, seeds=workers) as process:
            while process.poll() is None:
                with suppress(psutil.NoSuchProcess):
                    drivers = [each for each in process.children() if "driver" in " ".join(each.cmdline())]
                    size = sum(map(private_bytes, [process, *drivers]))
                    has_begun = bool(drivers or peaks[1])
                    peaks[has_begun] = max(peaks[has_begun], size / 1e6)
                time.sleep(0.02)
            assert process.returncode == 0, (folder / "said").read_text()
        yield (
            f"Peak private memory, {weights // 10**6}M weights on {workers} workers",
            "{:.0f} MB in the plan, {:.0f} MB afterwards".format(*peaks),
        )


def checkpoints(root):
    """Two workers run trials of half a second, beside two whose trials are large, or are not."""
    for weights in (0, VIT_B):
        folder = root / "checkpoints"
        variants = {"long": {"weights": weights, "length": 10**6}} | {
            f"short-{number}": {"length": 5, "label": number} for number in range(60)
        }
        trial = {"protocol": "loads:Sleeper"}
        with sweep(folder, 4, "--checkpoint-seconds=1", trial=trial, variants=variants, seeds=2) as process:
            saves, began, trials = set(), 0, folder / "runs/trials"
            while len(results := list(trials.glob("*/result.json"))) < 120 and process.poll() is None:
                for path in trials.glob("*/checkpoint"):
                    with suppress(FileNotFoundError):
                        saves.add((path.stat().st_mtime_ns, path.stat().st_size))
                if not saves:
                    began = time.monotonic()
                time.sleep(0.1)
            rate = sum(size for _, size in saves) / (time.monotonic() - began) / 1e6
            lags = [
                path.stat().st_mtime - json.loads(path.read_text())["metrics"]["time"] for path in results
            ]
        beside = f"checkpoints of {max(size for _, size in saves) / 1e6:.0f} MB at {rate:.0f} MB/s"
        lag = f"median {1000 * statistics.median(lags):.0f} ms, longest {1000 * max(lags):.0f} ms"
        yield f"From a trial's end to its stored result, beside {beside}", lag


def head(root):
    """A sweep takes a little even with one worker, so the cost of a worker is the slope."""
    shares = {}
    for workers in (2, 32):
        folder, trial = root / "head", {"protocol": "loads:Sleeper", "length": 10**6}
        with sweep(folder, workers, trial=trial, seeds=workers) as process:
            wait_until(lambda: running(folder) == workers, process)  # noqa: B023
            time.sleep(5)
            own = [process, *process.children()]
            before = sum(sum(each.cpu_times()[:2]) for each in own)
            time.sleep(60)
            shares[workers] = (sum(sum(each.cpu_times()[:2]) for each in own) - before) / 60
        yield f"The sweep and its driver with {workers} workers", f"{shares[workers]:.1%} of a core"
    yield "Workers that would fill a core", f"{2 + 30 * (1 - shares[2]) / (shares[32] - shares[2]):,.0f}"


def service(root):
    token = secrets.token_hex(16)
    variables = os.environ | {"SEQML_TOKEN": token, "RAY_OVERRIDE_RESOURCES": '{"CPU": 2}'}
    command = [*SEQML, "serve", "--port=0", f"--out={root / 'served'}"]
    with psutil.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as server:
        try:
            client = tune.connect(re.search(r"http://\S+", server.stdout.readline())[0], token)
            name = client.submit({"trial": REAL | {"steps": 1000}, "seeds": 2}).name
            wait_until(lambda: len(client.status(name).running) == 2, server)
            time.sleep(10)
            members = family(server)
            torch = {each for each in members if any("libtorch" in m.path for m in each.memory_maps())}
            for label, group in (("besides its workers and trials", members - torch), ("in all", members)):
                size = sum(each.memory_full_info().pss for each in group) / 1e6
                yield f"The service with one sweep, {label}", f"{len(group)} processes, {size:.0f} MB"
        finally:
            server.terminate()


if __name__ == "__main__":
    main(__doc__, memory, checkpoints, head, service)
