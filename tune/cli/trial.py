"""The commands that run one trial in this process: `seqml train` and `seqml rerun`."""

import os
import re
import sys
import time
import traceback
from bdb import Bdb, BdbQuit
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

import seqml
from seqml.errors import InputError
from seqml.plugins.user_code import UserCode
from seqml.runtime.result import Result
from tune.cli.options import DEFAULT_OUT, Data, Out
from tune.cli.signals import interruptible
from tune.execution.blame import locate_error, one_line
from tune.records.excerpt import sanitize
from tune.records.metrics import Metric, get_metric, metrics_among
from tune.records.wording import QUIET_SECONDS, duration, printable, tau_text
from tune.render.table import Entry, Table
from tune.render.terminal import print_tables

ACCURACY = "Accuracy on test classes, in percent"


def train(
    settings: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[FILE|PRESET] [KEY=VALUE]...",
            help="Settings, such as protocol=tasks seed=1. After a sweep file, they choose its cell.",
        ),
    ] = None,
    cell: Annotated[
        int | None, typer.Option(metavar="N", help="The sweep file's cell, counted from 0.")
    ] = None,
    data: Data = None,
    device: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="cpu, cuda or cuda:N. By default a GPU, if there is one."),
    ] = None,
    threads: Annotated[
        int | None, typer.Option(min=1, max=1024, help="CPU threads. By default the sweep file's, or 1.")
    ] = None,
) -> None:
    """Run one trial in this process, without Ray, and print its result. Nothing is stored."""
    with interruptible("Interrupted."):
        first, *others = settings or ["="]
        if "=" not in first or os.path.isfile(first):  # noqa: PTH113 (pathlib raises if the name is too long)
            result = _train_cell(first, others, cell, data, device, threads)
        elif cell is None:
            result = _train_settings(settings or [], data, device, threads or 1)
        else:
            raise InputError("--cell needs a sweep file, as in: seqml train sweep.yaml --cell 2")
    print(f"Trial {result.trial_id}: {result.status} in {duration(result.seconds)}", flush=True)
    if result.status != "done":
        print(printable(result.error or ""), file=sys.stderr)
        raise typer.Exit(1)
    print_tables(_tables(result), Console(), most=sys.maxsize)


def _train_settings(arguments: list[str], data: Path | None, device: str | None, threads: int) -> Result:
    from seqml.protocols.resolving import resolve
    from tune.planning.blame import with_advice
    from tune.spec.overrides import read_pairs

    pairs = read_pairs(arguments)
    settings = {key: value for key, value in pairs.items() if key != "seed"}
    with _explained(lambda: resolve(settings).code), trial_bar() as progress:
        try:
            return seqml.train(pairs, data=data, device=device, threads=threads, progress=progress)
        except InputError as error:
            error.args = (with_advice(error, pairs),)  # the same error, whose traceback finds the user's line
            raise


def _train_cell(
    source: str,
    arguments: list[str],
    cell: int | None,
    data: Path | None,
    device: str | None,
    threads: int | None,
) -> Result:
    """Train one cell of a sweep file.

    An argument that begins with a section of the file, as trial.steps=5 does, is an override.
    """
    from tune.planning.choice import choose
    from tune.spec.overrides import SECTIONS, read_pairs
    from tune.spec.sweep_file import open_sweep

    overrides = [word for word in arguments if re.split("[.=]", word)[0].strip(" +~") in SECTIONS]
    file = open_sweep(source, overrides)
    pairs = read_pairs(word for word in arguments if word not in overrides)

    from seqml import torch_flags
    from seqml.runtime.trial import run_trial

    with torch_flags.kept():  # the other cells' code is imported too, and may flip them
        job, name = choose(file, cell, pairs, data)
    print(f"Trial {job.trial_id} is {name}", file=sys.stderr, flush=True)
    device = device or ("cpu" if file.resources.gpus == 0 else None)
    threads = threads or max(1, int(file.resources.cpus))
    with _explained(lambda: job.config.code), trial_bar() as progress:
        return run_trial(
            job.config, job.seed, job.datasets, device=device, threads=threads, progress=progress
        )


@contextmanager
def _explained(code: Callable[[], UserCode | None]) -> Iterator[None]:
    """End the command on a trial's error, with the user's own line first."""
    try:
        yield
    except BdbQuit:
        raise typer.Exit(1) from None
    except Exception as error:
        text, user_code = "".join(traceback.format_exception(error)), None
        with suppress(InputError):
            user_code = code()
        if isinstance(error, InputError):
            raise InputError(locate_error(str(error), text, user_code)[0]) from None
        print(sanitize("\n".join(locate_error(one_line(error), text, user_code))), end="", file=sys.stderr)
        raise typer.Exit(1) from None


def _format_number(value: float | None) -> str:
    return "" if value is None else f"{value:z.2f}"


def _table(title: str, names: list[str], numbers: list[str], rows: list[list[str]]) -> Table:
    headings = [*names, *numbers]
    entries = [[*map(Entry, row), *[Entry()] * (len(headings) - len(row))] for row in rows]
    return Table(title, headings, "l" * len(names) + "r" * len(numbers), entries)


def _tables(result: Result) -> list[Table]:
    if "mean_curve" in result.scores:
        return [_curves(result), _metrics(result)]
    if "matrix" in result.scores:
        return [_matrix(result), _metrics(result)]
    rows = [
        [
            metric.heading,
            *(_format_metric(metric, result.metrics.get(name)) for name in (metric.name, metric.validation)),
        ]
        for metric in metrics_among(result.metrics, stated={})
    ]
    return [_table("", ["metric"], ["test", "validation"], rows)]


def _matrix(result: Result) -> Table:
    """Make the table of the accuracy matrix.

    Row t is after learning domain t. Columns are numbered as the rows are, to keep them narrow.
    """
    domains = result.config["domains"]
    rows = [
        [str(len(row)), printable(domains[len(row) - 1]), *map(_format_number, row)]
        for row in result.scores["matrix"]
    ]
    return _table(ACCURACY, ["", "after learning"], [f"on {i + 1}" for i in range(len(domains))], rows)


def _curves(result: Result) -> Table:
    mean, first = result.scores["mean_curve"], result.scores["first_curve"]
    scored = [t for t, value in enumerate(mean, start=1) if value is not None]
    wanted = [t for t in (1, 2, 5, 10, 20, 50, 100, 200, 500) if t < len(mean)] + [len(mean)]
    shown = dict.fromkeys(next(t for t in scored if t >= least) for least in wanted)
    rows = [[str(t), _format_number(mean[t - 1]), _format_number(first[t - 1])] for t in shown]
    return _table(ACCURACY, ["after task"], ["mean so far", "first task"], rows)


def _metrics(result: Result) -> Table:
    metrics, splits = result.metrics, ("", "val_")
    names = {"acc": "ACC", "bwt": "BWT", "learning_acc": "learning ACC"}
    rows = [
        [name, *(_format_number(metrics.get(split + key)) for split in splits)] for key, name in names.items()
    ]
    if "tau" in metrics:
        rows.append(["tau", *(tau_text(metrics[f"{s}tau"], metrics[f"{s}tau_bound"]) for s in splits)])
        for key in ("tau_amplitude", "tau_rmse"):
            rows.append([key.replace("_", " "), *(_format_number(metrics[split + key]) for split in splits)])
    for key in metrics:
        if (
            key not in names
            and not re.fullmatch(r"tau(_\w+)?|acc\..*", key)
            and not _is_validation(key, metrics)
        ):
            # A method's own metric may be of any size, and belongs to neither set of classes.
            paired = f"val_{key}" in metrics
            shown = (
                [_format_number(metrics.get(s + key)) for s in splits]
                if paired
                else [_format_metric(get_metric(key), metrics[key]), ""]
            )
            if any(shown):
                rows.append([printable(key), *shown])
    return _table("", ["metric"], ["test", "validation"], rows)


def _is_validation(key: str, metrics: Mapping[str, float | None]) -> bool:
    return key.startswith("val_") and key.removeprefix("val_") in metrics


def _format_metric(metric: Metric, value: float | None) -> str:
    return "" if value is None else format(value, metric.form)


def rerun(
    trial_id: Annotated[str, typer.Argument(help="A stored trial's id, or its first characters.")],
    device: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="cpu, cuda or cuda:N. By default the stored trial's kind."),
    ] = None,
    threads: Annotated[
        int | None, typer.Option(min=1, max=1024, help="CPU threads. By default the stored trial's.")
    ] = None,
    method_dir: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", exists=True, file_okay=False, help="Where to look first for your own code."
        ),
    ] = None,
    out: Out = DEFAULT_OUT,
    data: Data = None,
) -> None:
    """Compute a stored trial again, without Ray, and say whether it is identical. Nothing is stored."""
    with interruptible("Interrupted."):
        from tune.execution.rerun import compare, recompute
        from tune.storage.store import Store
        from tune.storage.stored_trial import find, method_copy, stored_config

        store = Store(out)
        stored = find(store, trial_id)
        config = stored_config(store, stored, method_dir)
        title = f"Trial {stored.trial_id}"
        was = f"{title} was {stored.status} after {duration(stored.seconds)}. Running it again"
        print(printable(was), file=sys.stderr, flush=True)
        try:
            with trial_bar() as progress:
                result = recompute(config, stored, data, device, threads, progress)
        except InputError:
            raise
        except Exception:
            # The trial's own error, whose traceback is what somebody who reruns a failure is after.
            traceback.print_exc()
            before = f"failed with {stored.error}" if stored.status == "failed" else "did not"
            print(printable(f"{title} fails. The stored one {before}"))
            raise typer.Exit(1) from None
    comparison = compare(stored, result)
    _say(f"{title} is {'different' if comparison.result else 'identical'}", comparison.result)
    if comparison.absent:
        _say("Not in the store, so not compared", comparison.absent)
    if comparison.provenance:
        _say("Its provenance differs", comparison.provenance)
    elif comparison.result:
        _say("Its provenance is the same", [])
    copy = method_copy(store, stored)
    if copy and result.provenance["method_source"] != copy.name:
        print(printable(f"To run the store's copy of the code, add: --method-dir {copy}"))
    raise typer.Exit(1 if comparison.result else 0)


def _say(heading: str, lines: list[str]) -> None:
    print(f"{heading}{':' if lines else '.'}", *(f"  {printable(line)}" for line in lines), sep="\n")


@contextmanager
def trial_bar() -> Iterator[Callable[[float], None]]:
    """Show a bar from the first report on, so that it does not cross a download's. Without a terminal, lines.

    It ends for good when a debugger starts, whose prompt it would draw over.
    """
    console = Console(stderr=True)
    bar = Progress(BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), console=console, transient=True)
    task = bar.add_task("", total=1)
    started = spoke = time.monotonic()
    silenced = False

    def silence() -> None:
        nonlocal silenced
        silenced = True
        if bar.live.is_started:
            bar.stop()

    def audit(event: str, _: object) -> None:
        if event in ("builtins.breakpoint", "pdb.Pdb"):
            silence()

    if console.is_interactive:
        sys.addaudithook(audit)

    def report(fraction: float) -> None:
        nonlocal spoke
        if silenced or (console.is_interactive and isinstance(getattr(sys.gettrace(), "__self__", 0), Bdb)):
            return
        if console.is_interactive:
            bar.start()
            bar.update(task, completed=fraction)
        elif fraction and time.monotonic() - spoke >= QUIET_SECONDS:
            spoke = time.monotonic()
            left = (spoke - started) * (1 - fraction) / fraction
            print(f"{fraction:.0%} done, about {duration(left)} left", file=sys.stderr)

    try:
        yield report
    finally:
        silence()
