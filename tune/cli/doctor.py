"""`seqml doctor`."""

import typer

from tune.cli.options import DEFAULT_OUT, Data, Out
from tune.records.wording import printable

MARGIN = 13


def doctor(out: Out = DEFAULT_OUT, data: Data = None) -> None:
    """Print what a bug report needs, and check the CPU and each kind of GPU with tiny trials."""
    from tune.doctor.checks import findings
    from tune.doctor.facts import facts

    for subject, fact in facts(out, data).items():
        try:
            text = fact()
        except Exception as error:  # A broken machine is what the report is for.
            text = f"unknown: {type(error).__name__}: {error}"
        _say(subject, text)
    faults = []
    for finding in findings():
        _say(finding.subject, finding.text)
        if finding.fault:
            faults.append(finding.subject)
    _say("Verdict", f"these checks failed: {', '.join(faults)}" if faults else "trials work here")
    raise typer.Exit(1 if faults else 0)


def _say(subject: str, text: str) -> None:
    typer.echo(f"{subject:{MARGIN}}" + f"\n{'':{MARGIN}}".join(map(printable, text.split("\n"))))
