"""Hold `seqml sweep --estimate` against the real run, for several sweeps.

    SEQML_DATA=... python -m benchmarks.estimate [methods] [orders] [tasks] [frozen] [sine]

It needs Linux, two idle cores, and the data sets below. The stores are temporary, in TMPDIR.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

DOMAINS = {"protocol": "domains", "image_size": 32, "depth": 3, "filters": 16, "meta_batch": 1}
SWEEPS = {
    "methods": {
        "trial": DOMAINS | {"domains": ["cifar-fs", "omniglot", "cub"], "steps": 100, "eval_tasks": 50},
        "grid": {"method": ["sequential", "ewc", "er", "block-lr", "joint"]},
        "seeds": 1,
    },
    "orders": {
        "trial": DOMAINS | {"method": "agem", "image_size": 16, "depth": 2, "steps": 40, "eval_tasks": 100},
        "grid": {"domains": {"permutations": ["cifar-fs", "omniglot", "cub", "gtsrb"]}},
        "seeds": 1,
    },
    "tasks": {
        "trial": {
            **{"protocol": "tasks", "dataset": "omniglot", "filters": 16, "shots": 5, "queries": 5},
            **{"inner_steps": 3, "meta_batch": 2, "steps": 40, "eval_length": 25, "eval_runs": 2},
        },
        "grid": {"init": ["random", "meta"], "length": [1, 4]},
        "seeds": 2,
    },
    "frozen": {
        "trial": {
            **{"protocol": "domains", "domains": ["cifar-fs", "cub"], "image_size": 32, "meta_batch": 1},
            **{"backbone": {"name": "resnet12", "widths": [16, 32, 64, 128], "frozen": True}},
            **{"steps": 1000, "eval_tasks": 200},
        },
        "seeds": 2,
    },
    "sine": {"trial": {"protocol": "sine:Sine", "steps": 3000}, "grid": {"width": [40, 100]}, "seeds": 2},
}
SINE = Path(__file__).parents[1] / "examples" / "sine.py"
UNITS = {"s": 1, "m": 60, "h": 3600, "kB": 1e3, "MB": 1e6, "GB": 1e9}


def command(folder, *options):
    return [sys.executable, "-m", "tune", "sweep", folder / "s.yaml", "--out", folder / "runs", *options]


def estimated(folder):
    """Its seconds, memory and disk, and the seconds that it took."""
    began = time.perf_counter()
    done = subprocess.run(command(folder, "--estimate"), capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)

    def amount(label):
        text = re.search(rf"^{label}: +(?:about )?(.*?)(?: on | for |, )", done.stdout, re.MULTILINE)[1]
        return sum(float(number) * UNITS[unit] for number, unit in re.findall(r"([\d.]+) ?([a-zA-Z]+)", text))

    return [*map(amount, ("Time", "Memory", "Disk"))], time.perf_counter() - began


def trials_peak(command):
    """A trial's process is a fork of its worker, so it has the same title."""
    peak = 0
    for process in command.children(recursive=True):
        with suppress(psutil.Error, OSError, IndexError):  # it has just ended
            if process.name().startswith("ray::") and process.parent().name().startswith("ray::"):
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak = max(peak, 1024 * int(status.split("VmHWM:")[1].split()[0]))
    return peak


def real(folder):
    began, peak = time.perf_counter(), 0
    with (folder / "log").open("w") as log, psutil.Popen(command(folder), stdout=log, stderr=log) as process:
        while True:
            with suppress(psutil.TimeoutExpired):
                if process.wait(0.5):
                    sys.exit((folder / "log").read_text())
                break
            peak = max(peak, trials_peak(process))
    seconds = time.perf_counter() - began
    return seconds, peak, sum(512 * path.stat().st_blocks for path in (folder / "runs").rglob("*"))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sweeps", nargs="*", metavar="SWEEP", help=f"of {', '.join(SWEEPS)}; by default all")
    chosen = parser.parse_args().sweeps or SWEEPS
    if unknown := set(chosen) - SWEEPS.keys():
        parser.error(f"there is no sweep {min(unknown)!r}")
    if not os.environ.get("SEQML_DATA"):
        parser.error("set SEQML_DATA to the folder of the data sets")
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    print(f"{'':22}{'estimated':>10}{'real':>10}{'error':>8}")
    for name in chosen:
        with tempfile.TemporaryDirectory() as root:
            folder = Path(root)
            (folder / "s.yaml").write_text(json.dumps(SWEEPS[name] | {"resources": {"gpus": 0}}))
            shutil.copy(SINE, folder)
            figures, seconds = estimated(folder)
            rows = zip(
                ("time, s", "memory, MB", "disk, MB"), (1, 1e6, 1e6), figures, real(folder), strict=True
            )
            for label, unit, ours, true in rows:
                print(f"{name:10}{label:12}{ours / unit:10.1f}{true / unit:10.1f}{ours / true - 1:+8.0%}")
            print(f"{name:10}estimating took {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    main()
