"""Signing a browser in and out."""

from urllib.parse import parse_qs, quote

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from tune.service.auth import read_body
from tune.service.browser import page
from tune.service.state import TheService

LOGIN_BYTES = 4096
COOKIE_SECONDS = 30 * 24 * 3600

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
    ours = back == "/docs" or back.startswith(("/sweeps/", "/api/"))
    response = RedirectResponse(quote(back) if ours else "/", 303)
    auth = service.auth
    response.set_cookie(auth.cookie, auth.session, COOKIE_SECONDS, httponly=True, samesite="strict")
    return response


@router.post("/logout")
async def logout(service: TheService) -> Response:
    response = Response(status_code=204)
    response.delete_cookie(service.auth.cookie)
    return response
