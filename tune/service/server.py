"""Puts the service together, and runs it."""

import ipaddress
import logging
import shlex
import socket
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack
from typing import Any

import uvicorn
from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException

import seqml
from seqml.errors import InputError
from tune.records.errors import SweepError
from tune.records.wording import valid_utf8
from tune.service import api, browser, results_pages, sign_in, trial_page
from tune.service.admission import Question
from tune.service.auth import Auth, wants_page
from tune.service.own_servers import WILDCARDS, registered
from tune.service.settings import ServiceSettings
from tune.service.state import Service, TheService
from tune.service.submissions import Conflict, Missing, Submissions
from tune.service.supervisor import Supervisor
from tune.service.tokens import servers_token
from tune.storage import files

log = logging.getLogger("seqml")


def make_app(service: Service) -> FastAPI:
    app = FastAPI(
        title="seqml", version=seqml.__version__, docs_url=None, redoc_url=None, redirect_slashes=False
    )
    app.state.service = service
    app.middleware("http")(service.auth)
    for kind in (InputError, RequestValidationError, BrokenExecutor, HTTPException):
        app.add_exception_handler(kind, _explain)
    app.get("/healthz", responses={503: {"description": "Ray is away."}})(health)
    # Auth checks the token; this tells OpenAPI of it.
    app.include_router(api.router, dependencies=[Depends(HTTPBearer(auto_error=False))])
    app.include_router(sign_in.router)
    for router in (browser.router, results_pages.router, trial_page.router):
        app.include_router(router)
    return app


async def health(service: TheService) -> Response:
    """Whether the service and its Ray are up. It needs no token."""
    up = service.supervisor.healthy
    return JSONResponse({"status": "ok" if up else "no ray"}, 200 if up else 503)


async def _explain(request: Request, error: Exception) -> Response:
    code, message = {Missing: 404, Conflict: 409}.get(type(error), 422), str(error)  # type: ignore[arg-type]
    as_page, headers = wants_page(request), None
    if isinstance(error, HTTPException):
        code, message, headers = error.status_code, error.detail, error.headers
        if as_page and message in ("Not Found", "Method Not Allowed"):
            message = "There is no page at this address."
    elif isinstance(error, RequestValidationError):
        message = "; ".join(f"{fault['loc'][-1]}: {fault['msg']}" for fault in error.errors())
    elif isinstance(error, BrokenExecutor):
        code, message = 500, "The process that worked on this has died, perhaps for lack of memory."
    if as_page or not (isinstance(error, HTTPException) or request.scope["path"].startswith("/api/")):
        return browser.page("problem", code, message=message)
    body: dict[str, Any] = {"detail": valid_utf8(message)}
    if isinstance(error, SweepError):
        body["line"] = error.line
    elif isinstance(error, Question):
        body["question"] = error.question
    return JSONResponse(body, code, headers)


def run(settings: ServiceSettings, host: str, port: int) -> None:
    """Serve until a signal ends it."""
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%F %T")
    with ExitStack() as stack:
        if (lock := files.try_lock(settings.store.root / "service")) is None:
            raise InputError(
                f"Another seqml serve is using {settings.out}. Submit to that one, or choose another --out."
            )
        stack.callback(lock.release)
        token, place = servers_token()
        stack.enter_context(registered())
        listener = stack.enter_context(_bind(host, port))
        submissions = Submissions(settings)
        service = Service(submissions, Supervisor(submissions), Auth(token))
        stack.enter_context(service.supervisor.running())
        stack.callback(service.render_cache.close)
        address, port, *_ = listener.getsockname()
        if not ipaddress.ip_address(address).is_loopback:
            log.warning("Listening beyond this machine, without TLS: the token travels in the clear.")
        print(f"Serving {settings.out} at {_url(address, port)}")
        url = _url(WILDCARDS.get(address, address), port)
        print(f"Open it in a browser, or try: seqml submit quickstart --server {shlex.quote(url)}")
        print(
            f"The token is in {place}. Unfinished sweeps to resume: {len(submissions.active())}", flush=True
        )
        options: dict[str, Any] = {
            "log_level": "warning",
            "server_header": False,
            "timeout_graceful_shutdown": 1,
        }
        uvicorn.Server(uvicorn.Config(make_app(service), **options)).run([listener])


def _url(address: str, port: int) -> str:
    return f"http://{f'[{address}]' if ':' in address else address}:{port}"


def _bind(host: str, port: int) -> socket.socket:
    """Listen before Ray starts, so that a port in use is said at once. Early clients wait in its backlog."""
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        reason = str(error.strerror).partition(" (while")[0]
        raise InputError(
            f"Cannot listen on {host}, port {port}: {reason}. Try another --host or --port."
        ) from None
