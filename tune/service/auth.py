"""Stands before every route: nothing but the health check and signing in works without the token."""

import hmac
from collections.abc import Awaitable, Callable
from urllib.parse import quote

from fastapi import HTTPException, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse

import seqml
from tune.render.templates import fill
from tune.service.sessions import Sessions

OPEN = ("/healthz", "/login")
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; connect-src 'self'; img-src data:; "
    "style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "X-Seqml-Version": seqml.__version__,
    "Referrer-Policy": "no-referrer",
    "Vary": "Cookie",
}
LONGEST_LINK = 3000
"""The sign-in form carries the link that led to it, and has to stay small."""


class Auth:
    def __init__(self, token: str) -> None:
        self._token = token.encode()
        # Browsers share cookies between ports, so each token's has a name of its own.
        self.cookie = f"seqml-{hmac.digest(self._token, b'name', 'sha256').hex()[:8]}"
        self.sessions = Sessions(self._token)

    def accepts(self, token: str) -> bool:
        return hmac.compare_digest(token.strip().encode(errors="replace"), self._token)

    async def __call__(self, request: Request, proceed: Callable[[Request], Awaitable[Response]]) -> Response:
        path = request.scope["path"]
        if path in OPEN or self._signed_in(request):
            response = await proceed(request)
        else:
            if request.method == "GET" and wants_page(request):
                response = HTMLResponse(
                    fill("service/pages/login.html", wrong=False, back=_link(request)), 401
                )
            else:
                response = JSONResponse(
                    {"detail": "This needs the header `Authorization: Bearer TOKEN`."}, 401
                )
            response.headers["WWW-Authenticate"] = "Bearer"
        response.headers.update(HEADERS)
        # Back must find no page after signing out. A script may keep a part, but has to ask before each use.
        part = "etag" in response.headers and not wants_page(request)
        response.headers["Cache-Control"] = "private, no-cache" if part else "no-store"
        return response

    def _signed_in(self, request: Request) -> bool:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return self.accepts(token)
        # Another site's page cannot add a header, not even one on another port of this host.
        from_our_page = request.method == "GET" or "x-seqml-page" in request.headers
        return from_our_page and self.sessions.has(request.cookies.get(self.cookie, ""))


def wants_page(request: Request) -> bool:
    return "text/html" in request.headers.get("accept", "")


def _link(request: Request) -> str:
    path, query = quote(request.scope["path"]), request.scope["query_string"].decode(errors="replace")
    link = f"{path}?{query}"
    return link if query and len(quote(link, safe="")) <= LONGEST_LINK else path


async def read_body(request: Request, limit: int) -> bytes:
    too_large = HTTPException(413, f"The request's body is larger than the limit of {limit // 1024} KiB")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise too_large
    return body
