"""A submitted sweep's controller, as a Ray job: python -m tune.service.job SITE NAME JOB ADDRESS"""

import json
import os
import signal
import sys
import threading
import time
from dataclasses import replace

from seqml.errors import InputError
from tune import files
from tune.controller import run_sweep
from tune.errors import RayError
from tune.jobs import Launch
from tune.service.site import Site
from tune.service.tickets import ENDING, LOG, Ticket
from tune.sweepfile import read_sweep
from tune.text import printable


def main(site: Site, name: str, job: str, address: str) -> int:
    """A job that leaves no ending was cut short, and the supervisor starts another."""
    folder = site.store.sweep(name)
    with (folder.path / LOG).open("ab") as log:
        os.dup2(log.fileno(), sys.stdout.fileno())
        os.dup2(log.fileno(), sys.stderr.fileno())
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    threading.Thread(target=_end_with, args=(os.getppid(),), daemon=True).start()
    _say("Started")
    error = None
    try:
        _say(f"Ended: {_run(site, name, address)}")
    except KeyboardInterrupt:
        _say("Interrupted. Finished trials and checkpoints are stored")
        return 128 + signal.SIGTERM
    except RayError as failure:
        _say(str(failure).partition("\n")[0])
        return 1
    except InputError as refusal:
        _say(f"error: {(error := str(refusal))}")
    folder.write(ENDING, files.encode({"job": job, "error": error}))
    return 2 if error else 0


def _run(site: Site, name: str, address: str) -> str:
    ticket = Ticket.read(site.store.sweep(name))
    if ticket is None:
        raise InputError("The record of its submission is damaged. Submit it again.")
    file = read_sweep(ticket.document, name, name=name)
    plan = site.plan(replace(file, resources=replace(file.resources, gpus=ticket.gpus)), download=True)
    launch = Launch(ticket.stale, address, site.wait_for_nodes, site.checkpoint_seconds, patient=True)
    statuses = run_sweep(plan, site.store, launch).trials.drop_duplicates("trial_id")["status"]
    return ", ".join(f"{number:,} {status}" for status, number in statuses.value_counts().items())


def _say(text: str) -> None:
    print(time.strftime("%F %T %Z"), "\n".join(map(printable, text.split("\n"))), flush=True)


def _end_with(supervisor: int) -> None:
    """Ray's own watcher takes a dead supervisor that nobody has reaped for a live one."""
    while os.getppid() == supervisor:
        time.sleep(0.2)
    os._exit(1)


if __name__ == "__main__":
    sys.exit(main(Site(**json.loads(sys.argv[1])), *sys.argv[2:]))
