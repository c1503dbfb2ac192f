"""Lets a child process import what this one does."""

import os
import sys
from pathlib import Path


def import_path() -> str:
    """Return a PYTHONPATH that holds in any working folder."""
    return os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
