"""`seqml train`."""

import sys
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

import seqml
from seqml.result import Result
from tune.cli.options import Data
from tune.cli.signals import interruptible
from tune.cli.trial_bar import trial_bar
from tune.records.wording import duration, printable, tau_text
from tune.render.table import terminal_table


def train(
    settings: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="Settings, such as protocol=tasks length=5 seed=1."),
    ] = None,
    data: Data = None,
    device: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="cpu, cuda or cuda:N. By default a GPU, if there is one."),
    ] = None,
    threads: Annotated[int, typer.Option(min=1, max=1024, help="CPU threads.")] = 1,
) -> None:
    """Run one trial in this process, without Ray, and print its result. Nothing is stored."""
    from tune.spec.overrides import read_pairs

    with interruptible("Interrupted."), trial_bar() as progress:
        pairs = read_pairs(settings or ())
        result = seqml.train(pairs, data=data, device=device, threads=threads, progress=progress)
    print(f"Trial {result.trial_id}: {result.status} in {duration(result.seconds)}", flush=True)
    if result.status != "done":
        print(printable(result.error or ""), file=sys.stderr)
        raise typer.Exit(1)
    scores = _curves(result) if result.config["protocol"] == "tasks" else _matrix(result)
    Console().print("", "Accuracy on test classes, in percent", scores, "", _metrics(result), sep="\n")


def _figure(value: float | None) -> str:
    return "" if value is None else f"{value:z.2f}"


def _table(headings: list[str], rows: list[list[str]]) -> Table:
    table = terminal_table()
    for number, heading in enumerate(headings):
        table.add_column(Text(heading), justify="right" if number else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    return table


def _matrix(result: Result) -> Table:
    """Row t is after learning domain t. Columns are numbered as the rows are, to keep them narrow."""
    domains = result.config["domains"]
    rows = [
        [f"{len(row)} {printable(domains[len(row) - 1])}", *map(_figure, row)]
        for row in result.scores["matrix"]
    ]
    return _table(["after learning", *(f"on {i + 1}" for i in range(len(domains)))], rows)


def _curves(result: Result) -> Table:
    mean, first = result.scores["mean_curve"], result.scores["first_curve"]
    shown = [t for t in (1, 2, 5, 10, 20, 50, 100, 200, 500) if t < len(mean)] + [len(mean)]
    rows = [[str(t), _figure(mean[t - 1]), _figure(first[t - 1])] for t in shown]
    return _table(["after task", "mean so far", "first task"], rows)


def _metrics(result: Result) -> Table:
    metrics, splits = result.metrics, ("", "val_")
    names = {"acc": "ACC", "bwt": "BWT", "learning_acc": "learning ACC"}
    rows = [[name, *(_figure(metrics.get(split + key)) for split in splits)] for key, name in names.items()]
    if "tau" in metrics:
        rows.append(["tau", *(tau_text(metrics[f"{s}tau"], metrics[f"{s}tau_bound"]) for s in splits)])
        for key in ("tau_amplitude", "tau_rmse"):
            rows.append([key.replace("_", " "), *(_figure(metrics[split + key]) for split in splits)])
    return _table(["", "test", "validation"], rows)
