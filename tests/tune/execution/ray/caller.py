"""Programs that call `tune.sweep`: python caller.py PROGRAM FILE STORE."""

import os
import signal
import sys
from pathlib import Path

import seqml
import tune
from tune.execution import controller


def process_state():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)]
    return dict(os.environ), handlers, sys.excepthook, sys.stdout, sys.stderr, Path.cwd(), os.getpgrp()


def plain(file, store):
    os.environ["PYTHONPROFILEIMPORTTIME"] = "1"  # Each process that starts from now prints what it imports.
    before = process_state()
    tune.sweep(file, store)
    assert process_state() == before
    assert "ray" not in sys.modules


def beside_an_own_ray(file, store):
    import ray

    ray.init(address="local", num_cpus=0, include_dashboard=False)
    try:
        kept = ray.put("kept")
        try:
            tune.sweep(file, store)
        except seqml.InputError as error:
            print(error)
        print(ray.get(kept), [node["Alive"] for node in ray.nodes()])
    finally:
        ray.shutdown()


if __name__ == "__main__":
    controller.write_report = lambda tables, unless_current: None
    globals()[sys.argv[1]](*sys.argv[2:])
