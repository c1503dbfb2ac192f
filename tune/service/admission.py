"""Whether the service takes a sweep. Checking, submitting and resuming all ask here."""

from collections.abc import Sequence
from dataclasses import dataclass

from fastapi import HTTPException
from fastapi.concurrency import run_in_threadpool

from seqml.errors import InputError
from tune.execution.ray.resources import allot
from tune.records.status import Receipt
from tune.service.state import Service
from tune.service.validation import Checked, check


class Question(InputError):
    """A refusal that a query parameter lifts. The page shows `text`, and a button for each of its values."""

    def __init__(self, message: str, text: str, parameter: str, answers: dict[str, str]) -> None:
        super().__init__(message)
        self.question = {"text": text, "parameter": parameter, "answers": answers}


@dataclass(frozen=True)
class Admitted:
    checked: Checked
    stale: str | None
    gpus: float
    replaces: bool
    """Whether another sweep has its name."""


async def admit(
    service: Service,
    text: bytes,
    name: str | None,
    stale: str | None,
    file: str | None = None,
    overrides: Sequence[str] = (),
) -> Admitted:
    submissions, settings = service.submissions, service.submissions.settings
    checked = await service.render_cache.checks.run(check, settings, text, file, overrides, name, stale)
    if (cluster := service.supervisor.cluster) is None:
        raise HTTPException(503, "The service has lost its Ray, and is trying to get it back. Try later.")
    gpus = allot(checked.resources, cluster["nodes"], wait=settings.wait_for_nodes or checked.stored).gpus
    return Admitted(checked, stale, gpus, await run_in_threadpool(submissions.would_replace, checked))


async def start(service: Service, admitted: Admitted, *, replace: bool = True) -> Receipt:
    checked = admitted.checked
    if admitted.replaces and not replace:
        text = (
            f"Another sweep is named {checked.name!r}. Replace it, or go back and choose another name. "
            "A replaced sweep stays under Versions."
        )
        raise Question(text, text, "replace", {"true": "Replace it"})
    if checked.stale_refusal and checked.stale_question:
        answers = {"reuse": "Reuse them", "rerun": "Compute them again"}
        raise Question(checked.stale_refusal, checked.stale_question, "stale", answers)
    return await run_in_threadpool(service.submissions.submit, checked, admitted.stale, admitted.gpus)
