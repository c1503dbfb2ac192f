"""Runs a sweep's jobs on Ray Tune.

Ray changes the environment, signal handlers and streams of the process that starts it, and reads some
of its settings only once, on import. So it gets a process of its own, and the caller never imports it.

    the caller (relay)  <- socket ->  the driver (driver, scheduling)  <- Ray ->  actors (worker, attempt)

An actor forks the processes in which trials run (fork, trial_process).
"""

from tune.execution.ray.relay import run

__all__ = ["run"]
