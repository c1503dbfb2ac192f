"""The pages for a browser. Their parts are drawn here, and a small script fetches them again and again."""

import hashlib
from importlib.resources import files

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse

from tune.records.status import ACTIVE
from tune.render.templates import fill
from tune.service import renderings
from tune.service.state import TheService
from tune.service.submission_file import LOG
from tune.service.submissions import Conflict

LOG_LINES, LOG_BYTES = 12, 16 * 1024

router = APIRouter(include_in_schema=False)


def page(template: str, code: int = 200, /, **values: object) -> Response:
    return HTMLResponse(
        fill(f"service/pages/{template}.html", **values).encode(errors="backslashreplace"), code
    )


@router.get("/live.js")
async def script() -> Response:
    return Response((files("tune.service") / "pages" / "live.js").read_bytes(), media_type="text/javascript")


@router.get("/docs")
def docs(request: Request) -> Response:
    """FastAPI's own page would load its scripts from elsewhere."""
    return page("api", schema=request.app.openapi())


@router.get("/")
def overview(service: TheService) -> Response:
    statuses = sorted(service.submissions.statuses(), key=lambda status: status.state not in ACTIVE)
    return page("overview", statuses=statuses, cluster=service.cluster())


@router.get("/sweeps/{name}")
def sweep(service: TheService, name: str) -> Response:
    status, path = service.submissions.status(name), service.submissions.store.sweep(name).path / LOG
    lines = []
    if path.is_file():
        with path.open("rb") as log:
            log.seek(max(0, path.stat().st_size - LOG_BYTES))
            lines = log.read(LOG_BYTES).decode(errors="replace").splitlines()[-LOG_LINES:]
    return page("sweep", status=status, cluster=service.cluster(), log=lines)


@router.get("/sweeps/{name}/tables")
@router.get("/sweeps/{name}/figures")
async def results(service: TheService, request: Request, name: str) -> Response:
    pool, function = service.render_cache.tables, renderings.live_tables
    if request.scope["path"].endswith("/figures"):
        pool, function = service.render_cache.drawings, renderings.live_figures
    active = (await run_in_threadpool(service.submissions.status, name)).state in ACTIVE
    try:
        content = await service.rendering(pool, function, name, lag=active)
    except Conflict:
        content = b"<p>The sweep has not begun.</p>"
    tag = {"ETag": f'"{hashlib.sha256(content).hexdigest()[:32]}"'}
    if request.headers.get("if-none-match") == tag["ETag"]:
        return Response(status_code=304, headers=tag)
    return HTMLResponse(content, headers=tag)
