"""Sweeps of the steered method, run by the real command."""

import json
import os
import shutil
import subprocess
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

import tune
from tests.tune import warm
from tests.tune.processes import ROOT, WITHOUT_A_REPORT, eventually
from tests.tune.sweeps import DOMAINS, run_here
from tune.storage.store import Store

STEERED = DOMAINS | {"method": "steered:Steered", "steps": 4}
PLACES = [(domain, step) for domain in range(2) for step in range(4)]
HELD_AT = (1 + 2 / 5) / 2
"""The share of its work that a trial has done when it is held: two steps into its second domain."""


class Lab:
    """A folder with the steered method, sweep files and a store, and a folder of files that steer."""

    def __init__(self, folder, steering=None, workers=2):
        self.folder, self.steering = folder, steering or folder / "steering"
        self.steering.mkdir()
        self.store = Store(folder / "runs")
        shutil.copy(Path(__file__).with_name("steered.py"), folder)
        self.environment = os.environ | {
            "STEERING": str(self.steering),
            "PYTHONPATH": str(ROOT),
        }
        self.use_workers(workers)

    def use_workers(self, count):
        """Each takes seconds to start."""
        self.environment["RAY_OVERRIDE_RESOURCES"] = json.dumps({"CPU": count, "GPU": 0})

    def write(self, name="s", trial=STEERED, **sections):
        path = self.folder / f"{name}.yaml"
        path.write_text(json.dumps({"trial": trial, **sections}))
        return path

    def start(self, arguments, out, err, **variables):
        environment = self.environment | variables
        return warm.Command(arguments, cwd=self.folder, env=environment, stdout=out, stderr=err)

    def run(self, *arguments, **variables):
        out, err = self.steering / "out", self.steering / "err"
        with self.start(arguments, out, err, **variables) as process:
            return SimpleNamespace(code=process.wait(300), out=out.read_text(), err=err.read_text())

    @contextmanager
    def sweep(self, name="s", *options, prefix=(), first="", **variables):
        """The running command, in a process group of its own as in a shell. `.said()` is its stderr.

        With a `prefix`, `variables` or code to run `first`, it gets a new interpreter.
        """
        log = self.steering / f"{name}.err"
        arguments = ["sweep", f"{name}.yaml", "--checkpoint-seconds=0", *options]
        if prefix or first or variables:
            *python, code = WITHOUT_A_REPORT
            command = [*prefix, *python, f"{first}\n{code}", *arguments]
            with log.open("w") as errors:
                streams = {"stdout": subprocess.DEVNULL, "stderr": errors, "start_new_session": True}
                process = subprocess.Popen(
                    command, cwd=self.folder, env=self.environment | variables, **streams
                )
        else:
            process = self.start(arguments, Path(os.devnull), log)
        process.said = log.read_text
        with process:
            try:
                yield process
            finally:
                process.kill()

    def sweep_here(self, name="s", out=None, data=None, steered=True):
        """Run the sweep in this process, without Ray or a report."""
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("tune.execution.trial_queue.run_on_ray", run_here)
            patch.setattr("tune.execution.controller.write_report", lambda tables, unless_current: None)
            if steered:
                patch.setenv("STEERING", str(self.steering))
            return tune.sweep(self.folder / f"{name}.yaml", out or self.store.root, data)

    def hold(self, *seeds):
        """Hold these seeds' trials in mid-domain, and let all others go."""
        (self.steering / "held").write_text("")
        wanted = {self.steering / f"hold-{seed}" for seed in seeds}
        for path in wanted:
            path.touch()
        for path in set(self.steering.glob("hold-*")) - wanted:
            path.unlink()

    def held(self, process, count, at=HELD_AT):
        """Wait until that many trials are held, with their latest checkpoints stored. Says where each is."""

        def ready():
            assert process.poll() is None, process.said()
            saved = [self.store.trial(path.parent.name).checkpoint() for path in self.checkpoints()]
            fractions = [checkpoint.fraction for checkpoint in saved if checkpoint]
            return len(self.log("held")) >= count and fractions.count(at) >= count

        eventually(ready)
        return {step["seed"]: step for step in self.log("held")}

    def checkpoints(self):
        return list(self.store.trials.glob("*/checkpoint"))

    def log(self, name="steps"):
        path = self.steering / name
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    def steps(self):
        """How often each (seed, domain, step) was taken."""
        return Counter((step["seed"], *step["place"]) for step in self.log())

    def ids(self, name="s"):
        return self.tables(name).trials["trial_id"].tolist()

    def tables(self, name="s"):
        return tune.load(name, self.store.root)

    def assert_equal_to_an_unbroken_run(self, name="s", data=None):
        other = self.steering / "unbroken"
        unbroken = self.sweep_here(name, other, data, steered=False)
        assert unbroken.summary["complete"].all()
        assert (
            self.tables(name).trials.drop(columns="seconds").equals(unbroken.trials.drop(columns="seconds"))
        )
        files = [f"sweeps/{name}/summary.csv"]
        for file in ("scores.json", "curves.json", "weights.safetensors"):
            files += [f"trials/{trial_id}/{file}" for trial_id in self.ids(name)]
        for file in files:
            assert (self.store.root / file).read_bytes() == (other / file).read_bytes()


def once_each(seeds, places=PLACES):
    return Counter((seed, *place) for seed in seeds for place in places)


def cut_short(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
