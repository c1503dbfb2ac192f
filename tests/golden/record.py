"""`make seal`. Records new cases and those of a raised revision, and refuses figures that moved without."""

import json
import sys
from pathlib import Path

import torch

from seqml.corrections import revision
from seqml.protocols.resolving import resolve
from seqml.runtime.revisions import revisions
from seqml.runtime.seal import seal
from tests.golden.figures import CASES, TRIALS, moved

FILE = Path(__file__).with_name("figures.json")


def raised(name):
    """The revisions above 1 that a case uses."""
    used = revisions(resolve(TRIALS[name])) if name in TRIALS else {name: revision(name)}
    return {part: number for part, number in used.items() if number > 1}


def update(recorded, cases):
    """The new record, and the cases that stand in its way."""
    new, refused = dict(recorded), []
    for name, compute in cases.items():
        if name not in recorded or recorded[name]["raised"] != raised(name):
            new[name] = {"raised": raised(name), "figures": compute()}
        elif moved(recorded[name]["figures"], compute()):
            refused.append(name)
    return new, refused


if __name__ == "__main__":
    torch.set_num_threads(1)  # as in the tests: more threads round otherwise, and spin on a busy machine
    record, refused = update(json.loads(FILE.read_text()), CASES)
    if refused:
        sys.exit(f"The figures of {', '.join(refused)} have moved. Say why in seqml/corrections.py.")
    FILE.write_text(
        "{\n" + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in record.items()) + "\n}\n"
    )
    seal()
