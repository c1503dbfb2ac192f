"""A user's protocol whose trials look around in their worker or misbehave there, and log it in $STEERING."""

import builtins
import ctypes
import json
import os
import resource
import signal
import subprocess
import sys
import time
import warnings
from pathlib import Path

import torch

import seqml


class Probe(seqml.Protocol):
    """In its step number `at`, it calls the method that `act` names. Each earlier step gives a checkpoint."""

    class Options(seqml.ProtocolOptions):
        label: str = ""
        act: str = "look"
        arguments: list[int | float | str] = []  # noqa: RUF012
        at: int = 0

    def steps(self):
        return self.options.at + 1

    def step(self):
        if self.steps_done == self.options.at and "SEQML_REHEARSAL" not in os.environ:
            start = self.log("begun")
            seen = getattr(self, self.options.act)(*self.options.arguments)
            self.log("ended", start=start, **(seen or {}))
        return 1.5

    def score(self, split):
        return {"acc": 1.0}

    def log(self, name, **seen):
        seen |= {"label": self.options.label, "pid": os.getpid(), "worker": os.getppid(), "time": time.time()}
        with steering(name).open("a") as log:
            log.write(json.dumps(seen | {"card": os.environ.get("CUDA_VISIBLE_DEVICES")}) + "\n")
        return seen["time"]

    def attempts(self):
        return steering("begun").read_text().count(f'"label": "{self.options.label}"')

    def look(self):
        return {"device": self.device.type, "threads": torch.get_num_threads(), "home": os.environ["HOME"]}

    def sleep(self, seconds):
        time.sleep(seconds)

    def wait(self, name):
        while not steering(name).exists():
            time.sleep(0.05)

    def meet(self, name, count):
        """Wait for other trials to do the same."""
        steering(f"{name}-{os.getpid()}").touch()
        while len(list(steering().glob(f"{name}-*"))) < count:
            time.sleep(0.05)
        return self.look()

    def leave_traces(self):
        """Say what earlier trials have left in this process, and leave the same."""
        found = [torch.get_default_dtype() != torch.float32, hasattr(torch, "patched"), "TRACE" in os.environ]
        torch.set_default_dtype(torch.float64)
        torch.patched, os.environ["TRACE"] = True, "1"
        warnings.warn("take care", stacklevel=1)
        return {"found": found}

    def weigh(self, size):
        self.weights = torch.zeros(size, dtype=torch.uint8)

    def shout(self):
        print("out")
        os.write(2, b"err\n")
        import wave  # noqa: F401

    def babble(self):
        ctypes.CDLL(None).printf(b"native, ")
        os.write(2, b"caf\xe9 \x1b[2J\r\n")
        subprocess.run(["echo", "a program"], check=True)
        print("naïve", end="")

    def flood(self):
        print("first")
        while True:
            print("x" * 1000)

    def hang(self):
        """Start a program, and never come back from native code that holds the GIL."""
        self.log("programs", program=subprocess.Popen(["sleep", "3600"]).pid)
        print("about to hang")
        ctypes.PyDLL(None).system(b"sleep 3600")

    def fail(self, kind, text):
        raise getattr(builtins, kind)(text)

    def mumble(self):
        raise Unspeakable

    def ramble(self):
        raise OSError(long_text())

    def hold_a_generator(self):
        setattr(self, long_text(), (number for number in range(3)))

    def exhaust_memory(self):
        torch.empty(2**60, dtype=torch.uint8)

    def fill_the_card(self, times, text):
        """Run out of memory so many times. Then hold the card for a while."""
        if self.attempts() <= times:
            raise torch.OutOfMemoryError(text)
        time.sleep(1)

    def die(self, times):
        if self.attempts() <= times:
            os.kill(os.getpid(), signal.SIGKILL)

    def crash(self):
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        ctypes.CDLL(None).printf(b"last words")
        ctypes.string_at(0)

    def kill_the_worker_once(self):
        if self.attempts() == 1:
            self.log("programs", program=subprocess.Popen(["sleep", "3600"]).pid)
            os.kill(os.getppid(), signal.SIGKILL)
            ctypes.PyDLL(None).system(b"sleep 3600")


class Reader(Probe):
    class Options(Probe.Options):
        table: Path
        folder: Path

    def look(self):
        table, nested = self.options.table, self.options.folder / "deep/more.txt"
        return {
            "path": str(table),
            "text": f"{table.read_text()} {nested.read_text()}",
            "command": sys.orig_argv,
        }


class Large(Probe):
    class Options(Probe.Options):
        size: int

    def step(self):
        if not self.steps_done:
            self.pattern = torch.arange(self.options.size, dtype=torch.int32).to(torch.uint8)
        return super().step()

    def crash_once(self):
        if self.attempts() == 1:
            self.crash()

    def score(self, split):
        return {"intact": float(self.pattern.diff().eq(1).all() and len(self.pattern) == self.options.size)}


class Staller(Probe):
    """After its act, it takes many slow steps, until it has been seen to."""

    def steps(self):
        return self.steps_done if steering("recovered").exists() else 10**6

    def step(self):
        time.sleep(0.05)
        return super().step()


class Unspeakable(Exception):
    def __str__(self):
        raise RuntimeError("no words")


def long_text():
    return "head caf\udce9.png " + "x" * 2**21 + " tail"


def steering(name=""):
    return Path(os.environ["STEERING"], name)
