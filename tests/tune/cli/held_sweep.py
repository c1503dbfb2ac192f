"""A sweep with a stand-in for Ray, whose second trial waits for the file `go`.

python -m tests.tune.cli.held_sweep [command|python] [terminal] [nohup]
"""

import fcntl
import signal
import sys
import termios
from pathlib import Path

import tune
from tests.tune.processes import eventually
from tests.tune.sweeps import Runner, scripted
from tune.cli import main
from tune.execution import controller, trial_queue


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
    trial_queue.run_on_ray = runner = Runner()
    controller.write_report, runner.trial = write_report, trial
    if "python" in sys.argv:
        tune.sweep("s.yaml")
    else:
        sys.argv[1:] = ["sweep", "s.yaml"]
        main()
