import os
import re
import subprocess
import sys

import pytest

from tests.tune.sweeps import TASKS
from tune.execution.openmp import limit_spinning

CHOICES = ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "KMP_BLOCKTIME")


@pytest.mark.parametrize("own", [{"OMP_WAIT_POLICY": "ACTIVE"}, {"GOMP_SPINCOUNT": "7"}])
def test_a_users_own_choice_stands(monkeypatch, own):
    monkeypatch.setattr(os, "environ", dict(own))
    limit_spinning()
    assert os.environ == own


def test_a_command_limits_the_spinning_before_torch_loads():
    environment = {name: value for name, value in os.environ.items() if name not in CHOICES}
    settings = [f"{key}={value}" for key, value in TASKS.items()]
    done = subprocess.run(
        [sys.executable, "-m", "tune", "train", "--threads=2", *settings],
        env=environment | {"OMP_DISPLAY_ENV": "VERBOSE"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert re.search("GOMP_SPINCOUNT = '1000'|KMP_BLOCKTIME='0", done.stderr)
