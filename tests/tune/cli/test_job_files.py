"""The job files. `make slurm` and `make kuberay` run them."""

import re
import shlex
import subprocess

from ruamel.yaml import YAML

from tests.tune.processes import ROOT
from tests.tune.sweeps import sweep_of


def test_the_ray_job_names_the_image_s_ray_and_a_command_that_seqml_takes(cli, tmp_path):
    spec = YAML(typ="safe").load(cli("cluster", "kuberay").out)["spec"]
    pinned = re.search(r"^ray==(.+)", (ROOT / "constraints.txt").read_text(), re.MULTILINE)[1]
    assert spec["rayClusterSpec"]["rayVersion"] == pinned
    assert spec["rayClusterSpec"]["authOptions"] == {"mode": "token"}
    (tmp_path / "data").mkdir()
    _, command, _, *options = shlex.split(spec["entrypoint"].replace("/lab", str(tmp_path)))
    assert cli(command, sweep_of(), *options, "--dry-run").code == 0


def test_the_batch_script_asks_for_a_sweep_file_and_an_environment_before_it_starts_ray(cli, tmp_path):
    script = cli("cluster", "slurm").out
    for arguments, advice in ([], "name a sweep file"), (["mine.yaml"], "activate the environment"):
        command = ["/bin/bash", "-c", script, "slurm.sh", *arguments]
        run = subprocess.run(command, env={"PATH": str(tmp_path)}, capture_output=True, text=True)
        assert run.returncode == 2 and advice in run.stderr


def test_another_scheduler_is_refused_with_those_that_there_are(cli):
    run = cli("cluster", "pbs")
    assert run.code == 2 and "slurm" in run.err and "kuberay" in run.err
