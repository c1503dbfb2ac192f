"""Signing a browser in and out."""

from urllib.parse import parse_qs, quote

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from tune.service.auth import read_body
from tune.service.browser import page
from tune.service.sessions import LIFE_SECONDS
from tune.service.state import TheService

LOGIN_BYTES = 4096

router = APIRouter(include_in_schema=False)


@router.get("/login")
async def login_form() -> Response:
    return page("login", wrong=False, back="/")


@router.post("/login")
async def login(service: TheService, request: Request) -> Response:
    form = parse_qs((await read_body(request, LOGIN_BYTES)).decode(errors="replace"))
    back = form.get("back", ["/"])[0]
    if not service.auth.accepts(form.get("token", [""])[0]):
        return page("login", 401, wrong=True, back=back)
    link = quote(back, safe="/?&=%+,:;@")
    ours = link.startswith("/") and not link.startswith(("//", "/login"))
    response, auth = RedirectResponse(link if ours else "/", 303), service.auth
    auth.sessions.end(request.cookies.get(auth.cookie, ""))
    # Lax, so that a link from another site finds one signed in. No GET changes anything.
    response.set_cookie(auth.cookie, auth.sessions.begin(), LIFE_SECONDS, httponly=True, samesite="lax")
    return response


@router.post("/logout")
def logout(service: TheService, request: Request) -> Response:
    service.auth.sessions.end(request.cookies.get(service.auth.cookie, ""))
    response = Response(status_code=204)
    response.delete_cookie(service.auth.cookie)
    return response
