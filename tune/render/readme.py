"""The README of an export: the commands that read and repeat its sweeps, and what they first ran on."""

import shlex
from collections.abc import Iterator, Sequence

import seqml
from seqml.config.data_options import parse
from tune.analysis.sweep_results import SweepResults
from tune.records.wording import count, printable
from tune.render.report.provenance import provenance, recorded

INTRODUCTION = """\
# Results of seqml sweeps

This folder is a store that seqml {version} exported. Each folder in `sweeps/` has a sweep's file, its
tables as CSV, and any code and files of its own. `trials/` has the results.

Run the commands below in this folder. `seqml table` and `seqml report` only read the results, while
`seqml sweep` runs the code beside the sweep's file. It computes only what the store of `--out` lacks.

The data sets are not included. Put them in a folder of your own, under the names below, and give that as
DATA. Those that seqml generates or downloads need not be there. The same numbers to the last digit take the
same versions, kind of processor and number of threads."""


def readme(sweeps: Sequence[SweepResults]) -> str:
    lines = [line for sweep in sweeps for line in _section(sweep)]
    return "\n".join([INTRODUCTION.format(version=seqml.__version__), *lines, ""])


def trial_counts(sweep: SweepResults) -> str:
    statuses = sweep.trials.drop_duplicates("trial_id")["status"].value_counts()
    return ", ".join(f"{number:,} {status}" for status, number in statuses.items())


def _section(sweep: SweepResults) -> Iterator[str]:
    name = sweep.folder.path.name
    argument = f"{'-- ' if name.startswith('-') else ''}{shlex.quote(name)}"
    run = f"seqml sweep {shlex.quote(f'sweeps/{name}/sweep.yaml')}"
    run += " --data DATA" if sweep.manifest.data else ""
    yield f"\n## {name}\n"
    yield f"It has {count(len(sweep.cells), 'cell')} and `keep: {sweep.manifest.keep}`."
    yield f"Its trials are {trial_counts(sweep)}."
    if data := dict.fromkeys(f"`{printable(parse(name)[0])}`" for name in sweep.manifest.data):
        yield f"It reads the data of {', '.join(data)}."
    yield "\n```sh"
    yield f"seqml table --out . {argument}"
    yield f"seqml report --out . {argument}"
    yield f"{run} --out .    # finds the stored trials, and computes any others"
    yield f"{run} --out again    # computes them all again"
    yield "```\n"
    for fact, values in provenance(recorded(sweep)).items():
        yield f"- {fact}: {'; '.join(values)}"
