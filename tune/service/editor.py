"""The page where a sweep is written, and the route that gives its plan."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from seqml.errors import InputError
from tune import presets
from tune.records.errors import SweepError
from tune.records.wording import valid_utf8
from tune.service.api import Stale
from tune.service.auth import read_body
from tune.service.browser import page
from tune.service.state import Service, TheService
from tune.service.submission_file import Submission, latest_sweep
from tune.service.validation import DryRun, dry_run
from tune.spec.yaml_text import MAX_BYTES
from tune.storage.sweep_folder import to_yaml

router = APIRouter()


class Fault(BaseModel):
    detail: str
    line: int | None = Field(description="The line of the sweep file, counted from 1, if it is known.")


@router.get("/new", include_in_schema=False)
def editor(service: TheService, preset: str = "", sweep: str = "") -> Response:
    shipped = {name: presets.path(name).read_text("utf-8") for name in presets.names()}
    text = presets.path(preset).read_text("utf-8") if preset else _file_of(service, sweep) if sweep else ""
    titles = {name: content.partition("\n")[0].lstrip("# ") for name, content in shipped.items()}
    return page(
        "editor", text=text, preset=preset, sweep=sweep, presets=titles, sweeps=service.submissions.names()
    )


@router.post(
    "/api/plans",
    response_model=DryRun,
    responses={422: {"model": Fault, "description": "The sweep is refused."}},
    openapi_extra={
        "requestBody": {
            "required": True,
            "description": "The sweep file, in YAML or JSON.",
            "content": {"application/yaml": {"schema": {"type": "string"}}},
        }
    },
)
async def plan(
    service: TheService,
    request: Request,
    name: Annotated[str | None, Query(description="Replaces the name in the file.")] = None,
    stale: Stale = None,
) -> DryRun | Response:
    """Check a sweep as a submission is checked, and say what it would run. Nothing is run or stored."""
    text = await read_body(request, MAX_BYTES)
    try:
        return await service.render_cache.checks.run(dry_run, service.submissions.settings, text, name, stale)
    except InputError as error:
        line = error.line if isinstance(error, SweepError) else None
        return JSONResponse(Fault(detail=valid_utf8(str(error)), line=line).model_dump(), 422)


def _file_of(service: Service, name: str) -> str:
    service.submissions.status(name)
    folder = service.submissions.store.sweep(name)
    if (submission := Submission.read(folder)) and submission.is_ahead_of(folder):
        return to_yaml(submission.document).decode()
    return latest_sweep(folder).decode(errors="replace")
