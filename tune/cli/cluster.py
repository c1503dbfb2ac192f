"""`seqml cluster`."""

from typing import Annotated

import typer

from tune import presets


def cluster(scheduler: Annotated[str, typer.Argument(help="slurm or kuberay.")]) -> None:
    """Print the batch script for SLURM, or the RayJob for KubeRay, to copy and edit."""
    print(presets.job_file(scheduler).read_text("utf-8"), end="")
