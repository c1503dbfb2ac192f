"""Hosts on one machine, in a network with no route out. Each has its own name, processes and /tmp.

`python -m tests.clusters.network COMMAND` runs a command where such hosts can be made. It needs root.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import psutil

from tests.tune.processes import ROOT, alive, eventually

SUBNET = "10.77.0"
INSIDE = "SEQML_PRIVATE_NETWORK"
ROUTE_LOOKUPS = {("8.8.8.8", 53), ("2001:4860:4860::8888", 53)}
"""Ray learns its own address from a datagram socket that it connects there, and on which it sends nothing."""
BRIDGE = f"""
ip link set lo up
ip link add name switch type bridge
ip address add {SUBNET}.1/24 dev switch
ip link set switch up
exec "$@"
"""


def shell(script):
    subprocess.run(["bash", "-ec", script], check=True)


class Host:
    def __init__(self, folder, name, number, names):
        """`names` gives the last part of every host's address, for /etc/hosts."""
        assert os.environ.get(INSIDE), "run this with `make slurm` or `make kuberay`"
        self.name, self.ip, self.folder = name, f"{SUBNET}.{number}", folder / name
        self.tmp, self.trace = self.folder / "tmp", self.folder / "trace"
        self.tmp.mkdir(parents=True)
        self.tmp.chmod(0o1777)
        hosts = "".join(f"{SUBNET}.{last} {host}\n" for host, last in names.items())
        (self.folder / "hosts").write_text(f"127.0.0.1 localhost\n{hosts}")
        (self.folder / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
        mounts = [f"mount --bind {self.folder}/{file} /etc/{file}" for file in ("hosts", "nsswitch.conf")]
        for path in (ROOT, Path(sys.prefix)):
            if path.is_relative_to("/tmp"):
                (inside := self.tmp / path.relative_to("/tmp")).mkdir(parents=True, exist_ok=True)
                mounts.append(shlex.join(["mount", "--bind", str(path), str(inside)]))
        self._before = set(self.tmp.iterdir())
        script = [*mounts, f"mount --rbind {self.tmp} /tmp", "mount -t tmpfs -o size=12g shm /dev/shm"]
        script += [f"hostname {name}", "echo ready", "while true; do sleep 3600 & wait; done"]
        spaces = ["--net", "--uts", "--pid", "--mount-proc", "--kill-child"]
        self._outer = subprocess.Popen(
            ["unshare", *spaces, "bash", "-ec", "\n".join(script)], stdout=subprocess.PIPE
        )
        assert self._outer.stdout.readline() == b"ready\n"
        self._init = psutil.Process(self._outer.pid).children()[0]
        self._enter = ["nsenter", f"--target={self._init.pid}", "--net", "--uts", "--pid", "--mount"]
        shell(f"ip link add name to{number} type veth peer name eth0 netns {self._init.pid}")
        shell(f"ip link set to{number} master switch up")
        self.output("sh", "-ec", f"ip link set lo up; ip addr add {self.ip}/24 dev eth0; ip link set eth0 up")

    def output(self, *command):
        return subprocess.check_output([*self._enter, *command], text=True)

    def start(self, name, command, environment):
        """In the background, under strace. What it prints goes to NAME.log in the host's folder."""
        strace = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "signal=none", "-e", "trace=connect", "-A"]
        with (self.folder / f"{name}.log").open("a") as log:
            command = [*self._enter, *strace, "-o", self.trace, *command]
            return subprocess.Popen(command, env=environment, stdout=log, stderr=log)

    def commands(self):
        """The command line of each of its processes."""
        return self.output("ps", "-eww", "-o", "args=").splitlines()

    def ports(self):
        return {int(line.split()[3].rpartition(":")[2]) for line in self.output("ss", "-Hltn").splitlines()}

    def litter(self):
        return [*(set(self.tmp.iterdir()) - self._before), *self.output("ls", "-A", "/dev/shm").split()]

    def outside_contacts(self):
        """Each (address, port) outside the private network that a process tried to connect to."""
        pattern = r'port=htons\((\d+)\).*?(?:inet_addr\(|AF_INET6, )"(?:::ffff:)?([^"]+)"'
        found = {(ip, int(port)) for port, ip in re.findall(pattern, self.trace.read_text())}
        assert found
        return {(ip, port) for ip, port in found if not ip.startswith((f"{SUBNET}.", "127.", "::1"))}

    def close(self):
        self._outer.kill()
        self._outer.wait()
        self._outer.stdout.close()
        eventually(lambda: not alive([self._init]))


if __name__ == "__main__":
    if os.geteuid():
        sys.exit("This needs root, to make a private network.")
    spaces = ["--net", "--pid", "--mount-proc", "--kill-child"]
    command = ["unshare", *spaces, "bash", "-ec", BRIDGE, "bash", *sys.argv[1:]]
    os.execvpe("unshare", command, os.environ | {INSIDE: "1"})
