"""The `seqml` command. Each command imports what it needs when it runs, so that all of them start quickly."""

import sys
import warnings
from typing import Annotated

import typer

import seqml
from seqml.errors import InputError
from tune.cli import data
from tune.cli.cluster import cluster
from tune.cli.disk import export, gc, remove
from tune.cli.doctor import doctor
from tune.cli.flags import TakesSettings
from tune.cli.remote import logs, stop, submit
from tune.cli.results import report, status, table
from tune.cli.resume import resume
from tune.cli.serve import serve
from tune.cli.signals import ignore_hangup
from tune.cli.sweep import presets, sweep
from tune.cli.trial import rerun, train
from tune.execution.garbage import collect_less
from tune.execution.openmp import limit_spinning
from tune.monitoring.output import discard, ignore_broken_pipe
from tune.records.errors import RayError
from tune.records.wording import printable

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
# A sweep is run for what it stores, so it goes on when nobody reads it.
app.command(cls=TakesSettings)(ignore_hangup()(ignore_broken_pipe("stdout")(sweep)))
app.command()(ignore_hangup()(ignore_broken_pipe("stdout")(resume)))
for command in (status, train, rerun, table, report, presets, serve, submit, logs, stop):
    app.command(cls=TakesSettings if command in (train, submit) else None)(command)
for plain in (gc, remove, export, doctor):
    app.command()(plain)
app.command()(cluster)
app.add_typer(data.app, name="data")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"seqml {seqml.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Sweeps for research on meta-learning without forgetting. Try: seqml sweep quickstart"""


@ignore_broken_pipe("stderr")
def main() -> None:
    collect_less()
    limit_spinning()
    warnings.formatwarning = lambda message, *_, **__: f"warning: {printable(str(message))}\n"
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        try:
            app(prog_name="seqml")
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        discard(sys.stdout)
        sys.exit(1)
    except (InputError, RayError) as error:
        print("error:", "\n".join(map(printable, str(error).split("\n"))), file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
