"""Jobs that look around in their worker or misbehave there, and a trial queue that records what it hears."""

import ctypes
import os
import resource
import signal
import subprocess
import sys
import threading
import time
import warnings
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import psutil

from seqml.data.dataset import SPLITS, Dataset, Split
from seqml.protocols.resolving import resolve
from seqml.runtime.result import Checkpoint, Result
from seqml.runtime.stages import StoredStages
from tests.tune.processes import alive, eventually
from tune.records.jobs import Job

TINY = {
    "image_size": 8,
    "depth": 2,
    "filters": 4,
    "ways": 2,
    "shots": 1,
    "queries": 2,
    "steps": 3,
    "meta_batch": 1,
}
TASKS = {**TINY, "protocol": "tasks", "dataset": "a", "length": 2, "eval_length": 3, "eval_runs": 2}
DOMAINS = {**TINY, "protocol": "domains", "domains": ["a", "b"], "method": "sequential", "eval_tasks": 4}
NO_IMAGES = {"a": Dataset("a", "0" * 64, {})}


def mapped_datasets(folder):
    """Two data sets of noise, memory-mapped as the cache gives them."""
    datasets = {}
    for seed, name in enumerate("ab"):
        path = folder / f"{name}.npy"
        np.save(path, np.random.default_rng(seed).integers(256, size=(3, 1200, 8, 8, 3), dtype=np.uint8))
        classes = tuple(map(str, range(12)))
        arrays = zip(SPLITS, np.load(path, mmap_mode="r"), strict=True)
        splits = {split: Split(images, (100,) * 12, classes) for split, images in arrays}
        datasets[name] = Dataset(name, name * 64, splits)
    return datasets


def job(name, settings, datasets, seed=0):
    config = resolve(settings)
    return Job(name, config, seed, {key: datasets[key] for key in config.datasets})


def probe(name, action, *arguments, datasets=None, built_in=False):
    """A job whose worker calls `action(trial, *arguments)` where it would train, as a user's code does."""
    return Job(name, Probe(resolve(TASKS), action, arguments, not built_in), 0, datasets or NO_IMAGES)


@dataclass
class Probe:
    config: object
    action: object
    arguments: tuple
    draws_globally: bool

    def __getattr__(self, name):
        return getattr(self.config, name)

    def __reduce__(self):
        return take_over, (self.action, self.arguments)


def take_over(action, arguments):
    """Runs as a trial's process unpickles a probe, and replaces its call of run_trial."""
    from seqml.runtime import trial

    original = trial.run_trial

    def once(config, seed, datasets, **options):
        trial.run_trial, start = original, time.time()
        result = Result("", "done", {}, seed)
        seen = action({"datasets": datasets, "original": original, **options}, *arguments) or {}
        provenance = {"pid": os.getpid(), "worker": os.getppid(), "start": start, "end": time.time(), **seen}
        return replace(result, weights=provenance.pop("weights", None), provenance=provenance)

    trial.run_trial = once


def sleep(trial, seconds):
    trial["progress"](0.5)
    time.sleep(seconds)


def meet(trial, folder, count=2):
    """Wait for trials in other processes to do the same."""
    (folder / f"meet-{os.getpid()}").touch()
    return {"met": eventually(lambda: len(list(folder.glob("meet-*"))) >= count)}


def share_a_node(trial, folder, count):
    if os.environ["NODE"] == "v100":
        return train_on_a_v100(trial)
    meet(trial, folder, count)
    return look(trial) | locate_images(trial) | {"card": os.environ["CUDA_VISIBLE_DEVICES"]}


def train_on_a_v100(trial):
    from tests import cards

    cards.install(cards.v100)
    trial["original"](resolve(TASKS), 0, trial["datasets"], device=trial["device"])


def fill_the_card(trial, log, times):
    """Save a checkpoint and run out of memory so many times. Then hold the card for a while."""
    import torch

    from tests import cards

    with log.open("a") as file:
        file.write("x")
    if len(log.read_text()) <= times:
        trial["checkpoints"].save(Checkpoint(log.read_bytes(), 0.5, 1.0, {}))
        raise torch.OutOfMemoryError(cards.FULL)
    time.sleep(1)
    return {"card": os.environ["CUDA_VISIBLE_DEVICES"], "from": trial["checkpoints"].last}


def look(trial):
    return {"device": trial["device"], "threads": trial["threads"], "home": os.environ["HOME"]}


def leave_traces(trial):
    """Say what earlier trials have left in this process, and leave the same."""
    import torch

    found = [torch.get_default_dtype() != torch.float32, hasattr(torch, "patched"), "TRACE" in os.environ]
    torch.set_default_dtype(torch.float64)
    torch.patched, os.environ["TRACE"] = True, "1"
    return {"found": found, "draws": (np.random.rand(), torch.rand(()).item())}


def train(trial, settings):
    """A real trial, and the modules that it had to load."""
    before = set(sys.modules)
    trial["original"](resolve(settings), 0, trial["datasets"], threads=trial["threads"])
    return {"loaded": set(sys.modules) - before}


def hang(trial, log):
    """Start a program, save a checkpoint, and never come back from native code that holds the GIL."""
    log.write_text(f"{os.getpid()} {subprocess.Popen(['sleep', '3600']).pid}")
    trial["checkpoints"].save(Checkpoint(b"state", 0.5, 1.0, {}))
    trial["progress"](0.5)
    trial["logged"]([{"domain": None, "step": 5, "total_step": 5, "loss": 1.5, "rates": [1, 2]}])
    print("about to hang")
    ctypes.PyDLL(None).system(b"sleep 3600")


def stall(trial, folder):
    while not (folder / "noticed").exists():
        time.sleep(0.05)
    eventually(lambda: trial["progress"](0.5) or (folder / "recovered").exists())


def locate_images(trial):
    """Which file is mapped where the images lie, and at what offset in it."""
    images = trial["datasets"]["a"].splits["train"].images
    address = images.ctypes.data
    for line in Path("/proc/self/maps").read_text().splitlines() if sys.platform == "linux" else []:
        span, _, offset, _, _, *path = line.split()
        low, high = (int(end, 16) for end in span.split("-"))
        if low <= address < high:
            place = (" ".join(path), address - low + int(offset, 16))
            return {"place": place, "writeable": images.flags.writeable, "sum": int(images.sum())}


def weigh(trial, size):
    return {"weights": bytes(size)}


def shout(trial):
    print("out")
    os.write(2, b"err\n")


def caution(trial):
    warnings.warn("take care", stacklevel=1)
    return {"sum": trial["datasets"]["a"].splits and int(trial["datasets"]["a"].splits["val"].images.sum())}


def babble(trial):
    ctypes.CDLL(None).printf(b"native, ")
    os.write(2, b"caf\xe9 \x1b[2J\r\n")
    subprocess.run(["echo", "a program"], check=True)
    print("naïve", end="")


def flood(trial):
    print("first")
    while True:
        print("x" * 1000)


def fail(trial, error):
    raise error


class Unspeakable(Exception):
    def __str__(self):
        raise RuntimeError("no words")


def ramble(trial):
    text = "head caf\udce9.png " + "x" * 2**21 + " tail"
    trial["checkpoints"].warn(text)
    raise OSError(text)


def exhaust_memory(trial):
    import torch

    torch.empty(2**60, dtype=torch.uint8)


def die(trial, log, times):
    with log.open("a") as file:
        file.write("x")
    if len(log.read_text()) <= times:
        os.kill(os.getpid(), signal.SIGKILL)


def crash(trial, log):
    with log.open("a") as file:
        file.write("x")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.CDLL(None).printf(b"last words")
    ctypes.string_at(0)


def kill_the_worker_once(trial, log):
    if not log.exists():
        log.write_text(f"{os.getpid()} {subprocess.Popen(['sleep', '3600']).pid}")
        os.kill(os.getppid(), signal.SIGKILL)
        ctypes.PyDLL(None).system(b"sleep 3600")


def survivors(log):
    """Those of the processes named in the file that are still alive."""
    found = []
    for pid in log.read_text().split():
        with suppress(psutil.NoSuchProcess):
            found.append(psutil.Process(int(pid)))
    return alive(found)


class Unreadable:
    def __reduce__(self):
        return int, ("not a number",)


def garble_once(trial, log):
    """Like a kill for memory, an unreadable result is reported by an error that Tune does not expect."""
    if not log.exists():
        log.touch()
        return {"garbled": Unreadable()}


class ScriptedQueue:
    """Offers the jobs of a script in order. A function in it runs once all before it have finished, and a
    number is a time for which nothing is on offer from then."""

    def __init__(self, *script):
        self.script = list(script)
        self.running = set()
        self.results = {}
        self.fractions = defaultdict(list)
        self.checkpoints = {}
        self.output = defaultdict(list)
        self.points = defaultdict(list)
        self.notes = []
        self.threads = set()
        self.closed_until = 0

    def remaining(self):
        self.threads.add(threading.current_thread())
        return len(self.script)

    def take(self):
        while self.script and time.monotonic() >= self.closed_until:
            if isinstance(self.script[0], Job):
                self.running.add(self.script[0])
                return self.script.pop(0)
            if self.running:
                break
            step = self.script.pop(0)
            if callable(step):
                step()
            else:
                self.closed_until = time.monotonic() + step
        return None

    def progressed(self, job, fraction, stalled=0.0):
        self.threads.add(threading.current_thread())
        self.fractions[job.trial_id].append(fraction)

    def withdraw(self, job):
        return False

    def checkpoint(self, job):
        return self.checkpoints.get(job.trial_id)

    def stages(self, job):
        return StoredStages()

    def saved(self, job, checkpoint):
        self.checkpoints[job.trial_id] = checkpoint

    def printed(self, job, output):
        self.output[job.trial_id].append(output)

    def logged(self, job, points):
        self.points[job.trial_id] += points

    def lost(self, job, cause):
        self.notes.append(f"{job.trial_id}: {cause}")

    def claim(self, claim):
        return [claim]

    def note(self, text):
        self.notes.append(text)

    def finished(self, job, result):
        self.threads.add(threading.current_thread())
        self.running.remove(job)
        self.results[job.trial_id] = result


def command_of(process):
    """Empty for one that has ended since it was listed."""
    with suppress(psutil.NoSuchProcess):
        return process.cmdline()
    return []


def driver_of(pid=None):
    """The driver that a process has started, or None."""
    children = psutil.Process(pid).children()
    return next((child for child in children if "tune.execution.ray.driver" in command_of(child)), None)


def family(driver):
    return [driver, *driver.children(recursive=True)]


class Footprint:
    """The processes and folder of a running driver."""

    def __init__(self, driver):
        self.processes = family(driver)
        self.folder = Path(driver.cwd())

    def gone(self):
        return not alive(self.processes) and not self.folder.exists()
