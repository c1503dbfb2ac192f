"""A sweep with a stand-in for Ray, whose second trial waits for the file `go`.

python -m tests.runner.unwatched [command|python] [terminal] [nohup]
"""

import fcntl
import signal
import sys
import termios
from pathlib import Path

import tune.controller
import tune.feed

import tune
from tests.runner.probes import eventually
from tests.sweeps.support import Runner, scripted
from tune.cli import main


def trial(job):
    if job.seed == 1:
        Path("held").touch()
        eventually(Path("go").exists)
    return scripted(job)


def write_report(tables, unless_current):
    """Drawing would take longer than all the rest."""
    Path("reported").touch()


if __name__ == "__main__":
    signal.signal(signal.SIGHUP, signal.SIG_IGN if "nohup" in sys.argv else signal.SIG_DFL)
    if "terminal" in sys.argv:
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    tune.feed.run_on_ray = runner = Runner()
    tune.controller.write_report, runner.trial = write_report, trial
    if "python" in sys.argv:
        tune.sweep("s.yaml")
    else:
        sys.argv[1:] = ["sweep", "s.yaml"]
        main()
