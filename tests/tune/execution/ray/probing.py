"""Sweeps of probes, and what can be seen of a sweep's processes from outside."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import psutil

from tests.tune.lab import Lab
from tests.tune.processes import ROOT, alive, eventually
from tests.tune.sweeps import stored
from tune.execution.ray.driver_process import session_members

MACHINE = {"PYTHONPATH": os.pathsep.join([str(Path(__file__).with_name("machine")), str(ROOT)])}
"""The environment in which a process loads machine/sitecustomize.py."""


def probe(act="look", *arguments, **options):
    return {"protocol": "probes:Probe", "act": act, "arguments": arguments, **options}


def copies(label, count, trial):
    return {f"{label}-{number}": trial for number in range(count)}


class ProbeLab(Lab):
    """Each trial is a variant, and is known by that label."""

    def __init__(self, *folders, **options):
        super().__init__(*folders, **options)
        shutil.copy(Path(__file__).with_name("probes.py"), self.folder)

    def write_probes(self, trials, name="s", **sections):
        variants = {
            label: trial | ({"label": label} if "act" in trial else {}) for label, trial in trials.items()
        }
        return self.write(name, {}, variants=variants, seeds=1, **sections)

    def labelled(self, name="s"):
        """The trials' ids."""
        return self.tables(name).trials.set_index("variant")["trial_id"].to_dict()

    def results(self, name="s"):
        ids = self.labelled(name).items()
        return {label: stored(self.store.root, id_) for label, id_ in ids if self.has_ended(id_)}

    def has_ended(self, trial_id):
        return (self.store.trials / trial_id / "result.json").exists()

    def seen(self, label, log="ended"):
        """What the trial of this label, or its copies, have logged."""
        return [line for line in self.log(log) if label in (line["label"], line["label"].rpartition("-")[0])]

    def begun(self, process, label, count=1):
        return until(process, lambda: len(lines := self.seen(label, "begun")) >= count and lines)

    def survivors(self, label):
        """Of a trial that has started a program: which of the two still live."""
        [line] = self.seen(label, "programs")
        return living(line["pid"], line["program"])


def until(process, condition):
    """Wait for something that must happen while the sweep runs."""

    def check():
        assert process.poll() is None, process.said()
        return condition()

    return eventually(check)


def living(*pids):
    found = []
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            found.append(psutil.Process(pid))
    return alive(found)


def command_of(process):
    """Empty for one that has ended since it was listed."""
    with suppress(psutil.NoSuchProcess):
        return process.cmdline()
    return []


def driver_of(pid=None):
    """The driver that a process has started, or None."""
    children = psutil.Process(pid).children()
    return next((child for child in children if "tune.execution.ray.driver" in command_of(child)), None)


def ray_program(name, worker):
    """The `raylet` or the `gcs_server` of the node that has this worker."""
    raylet = next(parent for parent in psutil.Process(worker).parents() if parent.name() == "raylet")
    return next(each for each in session_members(os.getsid(raylet.pid)) if each.name() == name)


class Footprint:
    """The processes and folder of a running driver."""

    def __init__(self, driver):
        self.processes = list({*session_members(driver.pid), *driver.children(recursive=True)})
        self.folder = Path(driver.cwd())

    def gone(self):
        return not alive(self.processes) and not self.folder.exists()
