"""A submitted sweep's controller: python -m tune.service.job SETTINGS NAME ADDRESS JOB SERVER_PID"""

import json
import os
import signal
import sys
import threading
import time
from dataclasses import replace

from seqml.errors import InputError
from tune.execution.controller import run_sweep
from tune.execution.garbage import collect_less
from tune.records.errors import RayError
from tune.records.jobs import Launch
from tune.records.wording import printable
from tune.service.settings import ServiceSettings
from tune.service.submission_file import ENDING, Submission
from tune.spec.sweep_file import read_sweep
from tune.storage import files


def main(settings: ServiceSettings, name: str, address: str, job: str, server: str) -> int:
    """A job that leaves no ending was cut short, and the supervisor starts another."""
    folder = settings.store.sweep(name)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if not settings.address:
        threading.Thread(target=_end_with, args=(int(server),), daemon=True).start()
    _say("Started")
    error = None
    try:
        _say(f"Ended: {_run(settings, name, address)}")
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


def _run(settings: ServiceSettings, name: str, address: str) -> str:
    submission = Submission.read(settings.store.sweep(name))
    if submission is None:
        raise InputError("The record of its submission is damaged. Submit it again.")
    file = read_sweep(submission.document, name, name=name)
    plan = settings.plan(
        replace(file, resources=file.resources.model_copy(update={"gpus": submission.gpus})), download=True
    )
    launch = Launch(
        submission.stale,
        address,
        settings.wait_for_nodes,
        settings.checkpoint_seconds,
        patient=True,
        keeps_cancelled=not submission.is_ahead_of(settings.store.sweep(name)),
    )
    statuses = run_sweep(plan, settings.store, launch).trials.drop_duplicates("trial_id")["status"]
    counts = statuses.value_counts()
    return ", ".join(f"{number:,} {status}" for status, number in counts.items())


def _say(text: str) -> None:
    print(time.strftime("%F %T %Z"), "\n".join(map(printable, text.split("\n"))), flush=True)


def _end_with(server: int) -> None:
    """End when a server is killed whose own Ray this job uses."""
    while os.getppid() == server:
        time.sleep(0.2)
    os._exit(1)


if __name__ == "__main__":
    collect_less()
    sys.exit(main(ServiceSettings(**json.loads(sys.argv[1])), *sys.argv[2:]))
