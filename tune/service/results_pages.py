"""The slow parts of a sweep's pages, which the script fetches by themselves, and the tables to copy."""

import hashlib
import logging
from collections.abc import Awaitable
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse, JSONResponse

from seqml.errors import InputError
from tune.records.status import ACTIVE
from tune.records.wording import valid_utf8
from tune.service import listing, renderings
from tune.service.browser import page
from tune.service.state import TheService
from tune.service.submissions import Conflict

log = logging.getLogger("seqml")
router = APIRouter(include_in_schema=False)


@router.get("/sweeps/{name}/tables")
@router.get("/sweeps/{name}/figures")
async def results(service: TheService, request: Request, name: str) -> Response:
    pool, function = service.render_cache.tables, renderings.live_tables
    if request.scope["path"].endswith("/figures"):
        pool, function = service.render_cache.figures, renderings.live_figures
    active = (await run_in_threadpool(service.submissions.status, name)).state in ACTIVE
    return await _part(request, service.rendering(pool, function, name, lag=active))


@router.get("/sweeps/{name}/list/{kind}")
async def rows(
    service: TheService,
    request: Request,
    name: str,
    kind: Literal["trials", "cells"],
    q: str = "",
    sort: str = "",
    number: Annotated[int, Query(alias="page")] = 1,
) -> Response:
    status = await run_in_threadpool(service.submissions.status, name)

    def draw(content: bytes) -> bytes:
        shown = listing.select(content, status, q, sort, number)
        return bytes(page("rows", status=status, kind=kind, list=shown, q=q, sort=sort).body)

    async def work() -> bytes:
        pool, active = service.render_cache.tables, status.state in ACTIVE
        content = await service.rendering(pool, renderings.rows, name, kind, lag=active)
        return await run_in_threadpool(draw, content)

    return await _part(request, work())


@router.get("/sweeps/{name}/export")
async def export(
    service: TheService,
    name: str,
    view: Literal["summary", "points", "primary", "effects", "orders", "decay"] = "summary",
    form: Annotated[Literal["latex", "md", "csv"], Query(alias="format")] = "latex",
    metrics: str = "",
) -> Response:
    status = await run_in_threadpool(service.submissions.status, name)
    text = fault = ""
    try:
        options = view, form, 120, metrics or None
        text = (
            await service.rendering(service.render_cache.tables, renderings.table, name, *options)
        ).decode()
    except Exception as error:
        fault = _reason(error)
    return page("export", status=status, view=view, form=form, metrics=metrics, text=text, fault=fault)


async def _part(request: Request, work: Awaitable[bytes]) -> Response:
    try:
        content = await work
    except Conflict:
        content = b'<p class="empty">The sweep has not begun.</p>'
    except Exception as error:
        return JSONResponse({"detail": _reason(error)}, 500)
    tag = {"ETag": f'"{hashlib.sha256(content).hexdigest()[:32]}"'}
    if request.headers.get("if-none-match") == tag["ETag"]:
        return Response(status_code=304, headers=tag)
    return HTMLResponse(content, headers=tag)


def _reason(error: Exception) -> str:
    if isinstance(error, InputError):
        return valid_utf8(str(error))
    log.error("A part of a page could not be made.", exc_info=error)
    return valid_utf8(f"{type(error).__name__}: {error}")
