"""A real Ray cluster on loopback, whose nodes come and go."""

import os
import secrets
import site
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.tune.processes import ROOT, covering, eventually
from tune.execution.ray.driver_process import LOOPBACK, NO_UPLOAD, TUNING, end_session

# A node that refuses connections is given up within a second. One that is only slow has minutes.
HEALTH = {
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "300",
    "RAY_health_check_failure_threshold": "3",
    "RAY_health_check_timeout_ms": "60000",
}


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self.address = None
        self.membership = LOOPBACK | {"RAY_AUTH_TOKEN": secrets.token_hex(32), "no_proxy": "127.0.0.1"}
        """What a process needs in its environment to join."""
        (folder / "ray_bootstrap_config.yaml").write_text("{}")
        (folder / "empty").mkdir()

    @contextmanager
    def node(self, name, cpus, gpus=0, hide=None, **variables):
        """The first one is the head. Gives a function that kills all its processes, as leaving does."""
        own = {"HOME": str(self.folder), "PYTHONUSERBASE": site.getuserbase(), "PYTHONPATH": str(ROOT)}
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("RAY_")}
        command = [
            sys.executable,
            Path(__file__).with_name("node.py"),
            self.folder,
            name,
            str(cpus),
            str(gpus),
        ]
        prefix = covering(hide, self.folder / "empty") if hide else []
        ready, log = self.folder / f"{name}.ready", self.folder / f"{name}.log"
        with (
            log.open("w") as output,
            subprocess.Popen(
                [*prefix, *command, *filter(None, [self.address])],
                cwd=self.folder / "empty",
                env=inherited
                | self.membership
                | NO_UPLOAD
                | TUNING
                | HEALTH
                | own
                | {"NODE": name}
                | variables,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            ) as process,
        ):
            try:
                eventually(lambda: ready.exists() or process.poll() is not None)
                assert ready.exists(), log.read_text()
                self.address = ready.read_text()
                yield lambda: end_session(process.pid)
            finally:
                end_session(process.pid)


@contextmanager
def cluster_with_head(**variables):
    """Its head has one CPU."""
    with ExitStack() as stack:
        # In /tmp, since the paths of Ray's sockets must be short.
        cluster = Cluster(Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))))
        stack.enter_context(cluster.node("head", 1, **variables))
        yield cluster
