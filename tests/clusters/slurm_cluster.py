"""A real SLURM of two nodes, whose SLURM names are not their host names."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.clusters.network import SUBNET, Host
from tests.tune.processes import eventually

HOSTS = {"alder": 11, "birch": 12}
CONFIG = """
ClusterName=trial
SlurmctldHost={controller}({subnet}.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmdSpoolDir={folder}/%n.spool
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
GresTypes=gpu
MessageTimeout=60
MailProg=/bin/true
MinJobAge=3600
NodeName=node1 NodeHostname=alder NodeAddr=alder CPUs=4 RealMemory=16000 Gres=gpu:2
NodeName=node2 NodeHostname=birch NodeAddr=birch CPUs=4 RealMemory=16000 Gres=gpu:2
PartitionName=all Nodes=ALL Default=YES State=UP
"""


class Slurm:
    """Its daemons end with the private network's process namespace."""

    def __init__(self, folder):
        self.folder = folder
        self.hosts = [Host(folder, name, number, HOSTS) for name, number in HOSTS.items()]
        config = CONFIG.format(controller=os.uname().nodename.split(".")[0], subnet=SUBNET, folder=folder)
        (folder / "slurm.conf").write_text(config)
        (folder / "gres.conf").write_text("Name=gpu File=/dev/zero,/dev/full\n")  # stand-ins for cards
        (folder / "state").mkdir()
        self.environment = {
            "SLURM_CONF": str(folder / "slurm.conf"),
            "PATH": f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/sbin:/bin",
        }
        for file in ("hosts", "nsswitch.conf"):
            self.run("mount", "--bind", self.hosts[0].folder / file, f"/etc/{file}")
        self.run("mungekey", f"--keyfile={folder}/munge.key")
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "log", "pid", "seed")]
        self.run("munged", "--force", "--origin=127.0.0.1", f"--socket={folder}/munge.socket", *files)
        self.run("slurmctld", "-L", f"{folder}/slurmctld.log")
        for host in self.hosts:
            host.start("slurmd", ["slurmd", "-D"], self.environment)
        eventually(lambda: self.run("sinfo", "-hN", "-o%t").split() == ["idle", "idle"])

    def run(self, *command, environment=None, cwd=None):
        environment = (environment or {}) | self.environment
        return subprocess.check_output(command, env=environment, cwd=cwd, text=True).strip()

    def submit(self, lab, *arguments, **variables):
        script = self.run("seqml", "cluster", "slurm", environment=lab.environment)
        (lab.folder / "slurm.sh").write_text(script + "\n")
        environment = lab.environment | variables
        command = ["sbatch", "--parsable", "--output=job.log", *arguments]
        return Job(self, self.run(*command, environment=environment, cwd=lab.folder), lab.folder / "job.log")


class Job:
    def __init__(self, slurm, number, log):
        self.run, self.number, self.log = slurm.run, number, log

    def __getitem__(self, field):
        return re.search(rf"\b{field}=(\S*)", self.run("scontrol", "show", "job", self.number))[1]

    def said(self):
        return self.log.read_text() if self.log.exists() else ""

    def update(self, *fields):
        self.run("scontrol", "update", f"JobId={self.number}", *fields)

    def over(self):
        return self["JobState"] in ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL")

    def until(self, condition):
        def holds():
            over, value = self.over(), condition()
            assert value or not over, self.said()
            return value

        return eventually(holds, seconds=1200, pause=1)

    def near_its_limit(self):
        """Shorten the limit to between four and five minutes from now, so that SLURM's warning is due."""
        hours, minutes, _ = map(int, self["RunTime"].split(":"))
        self.update(f"TimeLimit={60 * hours + minutes + 5}")

    def start_again(self):
        """Once it is back in the queue, where SLURM would keep it for two minutes."""
        self.until(lambda: self["JobState"] == "PENDING")
        self.update("TimeLimit=60", "StartTime=now")
