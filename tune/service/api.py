"""The HTTP API. Its docstrings and descriptions are the OpenAPI page."""

from typing import Annotated, Any, Literal
from urllib.parse import quote

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse, PlainTextResponse
from pydantic import BaseModel, Field

from seqml.errors import InputError
from tune.monitoring.logs import NoTrial, trial_log
from tune.records.manifest import MAX_SWEEPS
from tune.records.status import Receipt, Status
from tune.service import renderings
from tune.service.admission import admit, start
from tune.service.auth import read_body
from tune.service.renderings import TableOptions
from tune.service.state import Cluster, Service, TheService
from tune.service.submission_file import LOG, latest_sweep
from tune.spec.yaml_text import MAX_BYTES

LOG_BYTES = 1024 * 1024
FILES = {
    "json": ("application/json", "json"),
    "csv": ("text/csv", "csv"),
    "parquet": ("application/vnd.apache.parquet", "parquet"),
    "md": ("text/markdown", "md"),
    "latex": ("text/plain", "tex"),
    "text": ("text/plain", "txt"),
    "optuna": ("application/vnd.sqlite3", "db"),
    "pdf": ("application/pdf", "pdf"),
    "png": ("image/png", "png"),
}
"""Each format's media type and suffix."""
SWEEP_FILE = {
    "requestBody": {
        "required": True,
        "description": "The sweep file, in YAML or JSON.",
        "content": {"application/yaml": {"schema": {"type": "string"}}},
    }
}

Name = Annotated[str | None, Query(description="Replaces the name in the file.")]
Stale = Annotated[
    Literal["reuse", "rerun"] | None, Query(description="What to do with results of other seqml code.")
]
Sweeps = Annotated[list[str], Query(max_length=MAX_SWEEPS, description="Once for each sweep.")]
View = Literal["summary", "points", "primary", "effects", "orders", "decay", "versions"]
Form = Annotated[
    Literal["json", "csv", "parquet", "md", "latex", "text", "optuna"],
    Query(alias="format", description="json is a list of rows; optuna holds the searches."),
]
RowsForm = Annotated[Literal["json", "csv", "parquet"], Query(alias="format")]
Width = Annotated[int, Query(ge=1, le=10_000, description="Of the format text.")]


async def _options(
    view: View = "summary",
    metrics: Annotated[str | None, Query(description="Their names between commas, or all.")] = None,
    rows: Annotated[str | None, Query(description="The keys in the rows of a paper's table.")] = None,
    columns: Annotated[str | None, Query(description="The key in its columns.")] = None,
    decimals: Annotated[int | Literal[""] | None, Query(description="Of its numbers.")] = None,
) -> TableOptions:
    """A form sends the fields that are left empty too."""
    return TableOptions(
        view, metrics or None, rows or None, columns or None, None if decimals == "" else decimals
    )


Options = Annotated[TableOptions, Depends(_options)]


class Problem(BaseModel):
    detail: str
    line: int | None = Field(default=None, description="The line of a sweep file, from 1, if it is known.")


class DryRun(BaseModel):
    name: str
    cells: list[str] = Field(description="A line for each cell, as `seqml sweep --dry-run` prints it.")
    notes: list[str] = Field(description="Its lines about the data and the whole sweep.")
    question: str | None = Field(description="Why a submission needs `stale`, if it does.")
    replaces: bool = Field(description="Whether a submission would replace another sweep of this name.")


def _problems(**reasons: str) -> dict[int | str, dict[str, Any]]:
    return {int(code[1:]): {"model": Problem, "description": why} for code, why in reasons.items()}


UNKNOWN = _problems(_404="There is no such sweep.", _422="A parameter is wrong, or the store cannot be read.")
RESULTS = UNKNOWN | _problems(_409="The sweep has not begun.")

router = APIRouter(prefix="/api", responses=_problems(_401="The token is missing or wrong."))


@router.post(
    "/sweeps",
    status_code=201,
    response_description="The sweep is on disk, and will run.",
    responses={200: {"model": Receipt, "description": "The same sweep is running, or has finished."}}
    | _problems(
        _409="Another sweep is running under that name.",
        _413=f"The body is larger than {MAX_BYTES // 1024} KiB.",
        _422="The sweep is refused. The message names the key.",
        _503="Ray is away.",
    ),
    openapi_extra=SWEEP_FILE,
)
async def submit(
    service: TheService,
    request: Request,
    response: Response,
    name: Name = None,
    file: Annotated[
        str | None, Query(description="The file's own name, whose stem is the default name.")
    ] = None,
    override: Annotated[list[str] | None, Query(description="KEY=VALUE, as on the command line.")] = None,
    stale: Stale = None,
    replace: Annotated[bool, Query(description="Whether it may replace another sweep of its name.")] = True,
) -> Receipt:
    """Check a sweep, and start it. The first check of a data set decodes it, which can take minutes."""
    admitted = await admit(service, await read_body(request, MAX_BYTES), name, stale, file, override or ())
    receipt = await start(service, admitted, replace=replace)
    response.status_code = 201 if receipt.started else 200
    return receipt


@router.post(
    "/plans",
    responses=_problems(
        _409="Another sweep is running under that name.", _422="The sweep is refused.", _503="Ray is away."
    ),
    openapi_extra=SWEEP_FILE,
)
async def plan(service: TheService, request: Request, name: Name = None, stale: Stale = None) -> DryRun:
    """Check a sweep as a submission is checked, and say what it would run. Nothing is run or stored."""
    admitted = await admit(service, await read_body(request, MAX_BYTES), name, stale)
    checked = admitted.checked
    return DryRun(
        name=checked.name,
        cells=checked.cells,
        notes=checked.notes,
        question=checked.stale_question,
        replaces=admitted.replaces,
    )


@router.get("/sweeps")
def sweeps(service: TheService) -> list[Status]:
    """Every sweep of the store, also those run from the command line."""
    return service.submissions.statuses()


@router.get("/sweeps/{name}", responses=UNKNOWN)
def status(service: TheService, name: str) -> Status:
    """How far a sweep is."""
    return service.submissions.status(name)


@router.get("/sweeps/{name}/table", responses=RESULTS)
async def table(
    service: TheService, name: str, options: Options, form: Form = "json", width: Width = 120
) -> Response:
    """A table of the results so far, as the table command gives it. NAME@N is an earlier version."""
    return await _table(service, name, options, form, width)


@router.get("/table", responses=RESULTS)
async def table_of_several(
    service: TheService, sweep: Sweeps, options: Options, form: Form = "json", width: Width = 120
) -> Response:
    """Several sweeps in one table, with whatever differs between them as columns."""
    return await _table(service, tuple(sweep), options, form, width)


async def _table(
    service: Service, names: str | tuple[str, ...], options: TableOptions, form: str, width: int = 0
) -> Response:
    if form == "optuna":
        options = options._replace(view="points")
    content = await service.rendering(
        service.render_cache.tables, renderings.table, names, options, form, width
    )
    stem = names if isinstance(names, str) else "sweeps"
    return _file(content, form, f"{stem}-{options.view}")


def _file(content: bytes, form: str, stem: str) -> Response:
    """A browser saves it under this name, unless it can show it."""
    media, suffix = FILES[form]
    fate = "inline" if form in ("json", "text", "png") else "attachment"
    name = quote(f"{stem}.{suffix}", safe="")
    return Response(
        content, media_type=media, headers={"Content-Disposition": f"{fate}; filename*=UTF-8''{name}"}
    )


@router.get("/sweeps/{name}/trials", responses=RESULTS)
async def trials(service: TheService, name: str, form: RowsForm = "json") -> Response:
    """A row for each trial."""
    return await _table(service, name, TableOptions("trials"), form)


@router.get("/trials", responses=RESULTS)
async def trials_of_several(service: TheService, sweep: Sweeps, form: RowsForm = "json") -> Response:
    """A row for each trial of several sweeps."""
    return await _table(service, tuple(sweep), TableOptions("trials"), form)


@router.get("/sweeps/{name}/figures/{figure}.{form}", responses=RESULTS, response_class=Response)
async def figure(service: TheService, name: str, figure: str, form: Literal["pdf", "png"]) -> Response:
    """One of the report's figures, such as acc-against-cost.pdf."""
    content = await service.rendering(service.render_cache.figures, renderings.figure, name, figure, form)
    return _file(content, form, f"{name}-{figure}")


@router.get("/sweeps/{name}/logs", responses=UNKNOWN, response_class=PlainTextResponse)
def logs(
    service: TheService,
    name: str,
    offset: Annotated[int, Query(ge=0, lt=2**40, description="In bytes.")] = 0,
) -> Response:
    """Up to 1 MiB of its log, in whole lines. The header X-Next-Offset says where to go on."""
    service.submissions.status(name)
    try:
        with (service.submissions.store.sweep(name).path / LOG).open("rb") as log:
            log.seek(offset)
            content = log.read(LOG_BYTES)
    except FileNotFoundError:
        content = b""
    except OSError as error:
        raise InputError(f"Cannot read the log of {name!r}: {error.strerror}") from None
    if b"\n" in content or len(content) < LOG_BYTES:
        content = content[: content.rfind(b"\n") + 1]
    return PlainTextResponse(content, headers={"X-Next-Offset": str(offset + len(content))})


@router.get("/sweeps/{name}/report", responses=RESULTS, response_class=HTMLResponse)
async def report(service: TheService, name: str) -> Response:
    """The report on the results so far: one self-contained HTML file."""
    return HTMLResponse(await service.rendering(service.render_cache.figures, renderings.report, name))


@router.post("/sweeps/{name}/stop", responses=UNKNOWN | _problems(_409="It runs outside the service."))
def stop(service: TheService, name: str) -> Status:
    """Stop a sweep, for good: a restart does not resume it, but resuming or submitting it does."""
    return service.submissions.stop(name)


@router.post(
    "/sweeps/{name}/resume",
    responses=UNKNOWN | _problems(_409="It is stopping, or runs outside the service.", _503="Ray is away."),
)
async def resume(service: TheService, name: str, stale: Stale = None) -> Receipt:
    """Go on with a stopped sweep, retry its failed trials, and take up its cancelled cells."""
    submissions = service.submissions
    if receipt := await run_in_threadpool(submissions.resume_in_place, name):
        return receipt
    text = await run_in_threadpool(latest_sweep, submissions.store.sweep(name))
    return await start(service, await admit(service, text, name, stale or submissions.stale_choice(name)))


@router.post(
    "/sweeps/{name}/cells/{cell}/cancel",
    responses=UNKNOWN | _problems(_409="The service is not running it, or it has not begun."),
)
def cancel(service: TheService, name: str, cell: int) -> Status:
    """Cancel a cell, and those that share its search. `cell` is its row of the summary, from 0."""
    return service.submissions.cancel(name, cell)


@router.get(
    "/trials/{trial_id}/logs",
    responses=_problems(_404="There is no such trial.", _422="The id is malformed or ambiguous."),
    response_class=PlainTextResponse,
)
def trial_logs(service: TheService, trial_id: str) -> Response:
    """What a trial has printed so far, and its traceback if it has failed. The id may be a prefix."""
    try:
        return PlainTextResponse(trial_log(service.submissions.store, trial_id))
    except NoTrial as error:
        raise HTTPException(404, str(error)) from None


@router.get("/cluster")
async def cluster(service: TheService) -> Cluster:
    """What Ray has, and how much of it is reserved."""
    return service.cluster()
