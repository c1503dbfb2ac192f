"""The pages for a browser. Their parts are drawn here, and a small script fetches them again and again."""

from importlib.resources import files
from typing import Literal

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import HTMLResponse

from tune import presets
from tune.records.status import ACTIVE
from tune.render.templates import fill
from tune.service.state import Service, TheService
from tune.service.submission_file import LOG, latest_sweep

LOG_LINES, LOG_BYTES = 12, 16 * 1024

router = APIRouter(include_in_schema=False)


def page(template: str, code: int = 200, /, **values: object) -> Response:
    return HTMLResponse(
        fill(f"service/pages/{template}.html", **values).encode(errors="backslashreplace"), code
    )


@router.get("/scripts/{script}.js")
async def scripts(script: Literal["live", "editor", "requests"]) -> Response:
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


@router.get("/new")
def editor(service: TheService, preset: str = "", sweep: str = "") -> Response:
    shipped = {name: presets.path(name).read_text("utf-8") for name in presets.names()}
    text = presets.path(preset).read_text("utf-8") if preset else _file_of(service, sweep) if sweep else ""
    titles = {name: content.partition("\n")[0].lstrip("# ") for name, content in shipped.items()}
    sweeps = list(dict.fromkeys(filter(None, [*service.submissions.names(), sweep])))
    return page(
        "editor",
        text=text,
        preset=preset,
        sweep=sweep,
        presets=titles,
        sweeps=sweeps,
        cluster=service.cluster(),
    )


def _file_of(service: Service, name: str) -> str:
    service.submissions.status(name)
    return latest_sweep(service.submissions.version(name).folder).decode(errors="replace")


@router.get("/sweeps/{name}")
def sweep(service: TheService, name: str) -> Response:
    status, version = service.submissions.status(name), service.submissions.version(name)
    lines, path = [], version.folder.path / LOG
    if path.is_file():
        with path.open("rb") as log:
            log.seek(max(0, path.stat().st_size - LOG_BYTES))
            lines = log.read(LOG_BYTES).decode(errors="replace").splitlines()[-LOG_LINES:]
    return page("sweep", status=status, version=version, cluster=service.cluster(), log=lines)


@router.get("/sweeps/{name}/{tab}")
def tab(service: TheService, name: str, tab: str) -> Response:
    if tab not in ("cells", "trials", "export", "versions"):
        raise HTTPException(404)
    return page(
        "tab", status=service.submissions.status(name), version=service.submissions.version(name), tab=tab
    )
