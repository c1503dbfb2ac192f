"""The slow parts of a sweep's pages, which the script fetches by themselves."""

import hashlib
import logging
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import replace
from typing import Annotated, Literal, TypeVar

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse, JSONResponse

from seqml.errors import InputError
from tune.records.status import ACTIVE
from tune.records.wording import valid_utf8
from tune.render.table import Table
from tune.service import listing, renderings
from tune.service.api import Options
from tune.service.browser import page
from tune.service.selection import select
from tune.service.state import Service, TheService
from tune.service.submissions import Conflict

T = TypeVar("T")

MOST_ROWS = 100

log = logging.getLogger("seqml")
router = APIRouter(prefix="/sweeps/{name}/parts", include_in_schema=False)


@router.get("/tables")
async def tables(
    service: TheService, request: Request, name: str, options: Options, q: str = "", sort: str = ""
) -> Response:
    def selected(table: Table) -> tuple[Table, int]:
        rows = select(table.rows, table.full_headings, lambda row: [entry.text for entry in row], q, sort)
        return replace(table, rows=rows).first(MOST_ROWS), len(table.rows) - len(rows)

    def draw(shown: renderings.Shown) -> Response:
        return _fill("tables", request, name, shown=shown, tables=map(selected, shown.tables))

    return await _part(request, _live(service, renderings.live_tables, name, options), draw)


@router.get("/export")
async def export(
    service: TheService,
    request: Request,
    name: str,
    options: Options,
    form: Annotated[Literal["latex", "md", "csv"], Query(alias="format")] = "latex",
) -> Response:
    work = _live(service, renderings.live_export, name, options, form)
    return await _part(request, work, lambda shown: _fill("export", request, name, shown=shown))


@router.get("/figures")
async def figures(service: TheService, request: Request, name: str) -> Response:
    active = (await run_in_threadpool(service.submissions.status, name)).state in ACTIVE
    work = service.rendering(service.render_cache.figures, renderings.live_figures, name, lag=active)
    return await _part(request, work, HTMLResponse)


@router.get("/versions")
async def versions(service: TheService, request: Request, name: str) -> Response:
    work = _live(service, renderings.versions, service.submissions.version(name).sweep)
    return await _part(request, work, lambda rows: _fill("versions", request, name, versions=rows))


@router.get("/{kind}")
async def rows(
    service: TheService,
    request: Request,
    name: str,
    kind: Literal["trials", "cells"],
    q: str = "",
    sort: str = "",
    number: Annotated[int, Query(alias="page")] = 1,
) -> Response:
    def draw(content: bytes) -> Response:
        status = service.submissions.status(name)
        shown = listing.page_of(content, kind, status, q, sort, number)
        return _fill("rows", request, name, status=status, kind=kind, list=shown)

    return await _part(request, _live(service, renderings.rows, name, kind), draw)


async def _live(service: Service, function: Callable[..., T], name: str, *options: Hashable) -> T:
    active = (await run_in_threadpool(service.submissions.status, name)).state in ACTIVE
    return await service.rendering(service.render_cache.tables, function, name, *options, lag=active)


def _fill(template: str, request: Request, name: str, /, **values: object) -> Response:
    return page(template, name=name, query=dict(request.query_params), **values)


async def _part(request: Request, work: Awaitable[T], draw: Callable[[T], Response]) -> Response:
    try:
        response = await run_in_threadpool(draw, await work)
    except Conflict:
        response = HTMLResponse('<p class="card empty">The sweep has not begun.</p>')
    except Exception as error:
        return JSONResponse({"detail": _reason(error)}, 500)
    tag = response.headers["ETag"] = f'"{hashlib.sha256(response.body).hexdigest()[:32]}"'
    return (
        Response(status_code=304, headers={"ETag": tag})
        if request.headers.get("if-none-match") == tag
        else response
    )


def _reason(error: Exception) -> str:
    if isinstance(error, InputError):
        return valid_utf8(str(error))
    log.error("A part of a page could not be made.", exc_info=error)
    return valid_utf8(f"{type(error).__name__}: {error}")
