"""How the threads of a trial with several CPUs wait for each other."""

import os

BRIEF_SPINNING = {"GOMP_SPINCOUNT": "1000", "KMP_BLOCKTIME": "0"}
"""For GNU's OpenMP, and for LLVM's and Intel's."""


def limit_spinning() -> None:
    """Make waiting threads spin only briefly.

    Call this before torch loads, which is when OpenMP reads it. A user's own choice stands. By default a
    waiting thread spins for milliseconds. On busy cores, it thereby keeps the thread that it waits for from
    running.
    """
    if not os.environ.keys() & {"OMP_WAIT_POLICY", *BRIEF_SPINNING}:
        os.environ.update(BRIEF_SPINNING)
