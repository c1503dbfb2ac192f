"""The pages for a browser. Their parts are drawn here, and a small script fetches them again and again."""

from importlib.resources import files
from typing import Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse

from tune.records.status import ACTIVE
from tune.render.templates import fill
from tune.service.state import TheService
from tune.service.submission_file import LOG

LOG_LINES, LOG_BYTES = 12, 16 * 1024

router = APIRouter(include_in_schema=False)


def page(template: str, code: int = 200, /, **values: object) -> Response:
    return HTMLResponse(
        fill(f"service/pages/{template}.html", **values).encode(errors="backslashreplace"), code
    )


@router.get("/scripts/{script}.js")
async def scripts(script: Literal["live", "editor", "requests", "tables"]) -> Response:
    content = (files("tune.service") / "pages" / f"{script}.js").read_bytes()
    return Response(content, media_type="text/javascript")


@router.get("/docs")
def docs(request: Request) -> Response:
    """Show the API's page. FastAPI's own page would load its scripts from elsewhere."""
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


@router.get("/sweeps/{name}/trials")
@router.get("/sweeps/{name}/cells")
def listing(service: TheService, request: Request, name: str, q: str = "") -> Response:
    tab = request.scope["path"].rpartition("/")[2]
    return page("list", status=service.submissions.status(name), tab=tab, q=q)
