"""How the threads of a trial with several CPUs wait for each other."""

import os


def limit_spinning() -> None:
    """Call this before torch loads, which is when OpenMP reads it. A user's own choice stands.

    By default a waiting thread spins for milliseconds. On busy cores, it thereby keeps the thread that it
    waits for from running.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")
