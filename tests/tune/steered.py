"""A user's method that tests steer, and watch, through the files in the folder $STEERING."""

import json
import os
import time
from pathlib import Path

import torch

from seqml.methods.er import ER


def locate(images):
    """Which file is mapped where the images lie, at what offset in it, and whether they can be changed."""
    address, maps = images.ctypes.data, Path("/proc/self/maps")
    for line in maps.read_text().splitlines() if maps.exists() else []:
        span, _, offset, _, _, *path = line.split()
        low, high = (int(end, 16) for end in span.split("-"))
        if low <= address < high:
            return " ".join(path), address - low + int(offset, 16), images.flags.writeable


class Steered(ER):
    SETUPS = []  # noqa: RUF012
    """State that is not an instance's, which must not reach the next trial."""

    class Options(ER.Options):
        fault: str = "none"

    def setup(self):
        super().setup()
        self.SETUPS.append(None)
        if self.options.fault == "unsavable":
            self.generator = (number for number in range(3))

    def step(self):
        if "SEQML_REHEARSAL" in os.environ:
            return super().step()
        if "STEERING" in os.environ:
            self.obey(Path(os.environ["STEERING"]))
        if self.options.fault == "raises":
            raise KeyError("no such block")
        if self.options.fault == "hangs" and self.domain == 1:
            time.sleep(3600)
        if self.options.fault == "memory":
            torch.empty(2**60, dtype=torch.uint8)
        return super().step() * (torch.nan if self.options.fault == "nan" else 1)

    def obey(self, folder):
        seed = self.context.streams.seed
        step = {
            "seed": seed,
            "fault": self.options.fault,
            "place": [self.domain, self.steps_done],
            "pid": os.getpid(),
            "setups": len(self.SETUPS),
            "node": os.environ.get("NODE"),
            "host": os.uname().nodename,
            "home": os.environ.get("HOME"),
            "images": locate(self.context.samplers[0].split.images),
            "sees": os.listdir(os.environ["PRIVATE"]) if "PRIVATE" in os.environ else None,  # noqa: PTH208
        }
        if (folder / "broken").exists():
            raise OSError(f"no licence for process {os.getpid()}")
        if (folder / "slow").exists():
            time.sleep(float((folder / "slow").read_text()))
        hold = folder / f"hold-{seed}"
        if step["place"] == [1, 2] and hold.exists():
            with (folder / "held").open("a") as log:
                log.write(json.dumps(step) + "\n")
            while hold.exists():
                time.sleep(0.05)
        with (folder / "steps").open("a") as log:
            log.write(json.dumps(step) + "\n")


class Sharing(Steered):
    shares_beginnings = True
