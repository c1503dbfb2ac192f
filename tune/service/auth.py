"""Stands before every route: nothing but the health check and signing in works without the token."""

import hmac
from collections.abc import Awaitable, Callable

from fastapi import HTTPException, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse

import seqml
from tune.render.templates import fill

OPEN = ("/healthz", "/login")
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; connect-src 'self'; img-src data:; "
    "style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "X-Seqml-Version": seqml.__version__,
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "private, no-cache",
}


class Auth:
    def __init__(self, token: str) -> None:
        self._token = token.encode()
        # Derived, so that a browser stays signed in across restarts and never holds the token. Browsers share
        # cookies between ports, so each token's has a name of its own.
        self.cookie = f"seqml-{self._derive('name')[:8]}"
        self.session = self._derive("browser")

    def accepts(self, token: str) -> bool:
        return hmac.compare_digest(token.strip().encode(errors="replace"), self._token)

    async def __call__(self, request: Request, proceed: Callable[[Request], Awaitable[Response]]) -> Response:
        path = request.scope["path"]
        if path in OPEN or self._signed_in(request):
            response = await proceed(request)
        else:
            if request.method == "GET" and "text/html" in request.headers.get("accept", ""):
                response = HTMLResponse(fill("service/pages/login.html", wrong=False, back=path), 401)
            else:
                response = JSONResponse(
                    {"detail": "This needs the header `Authorization: Bearer TOKEN`."}, 401
                )
            response.headers["WWW-Authenticate"] = "Bearer"
        response.headers.update(HEADERS)
        return response

    def _signed_in(self, request: Request) -> bool:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return self.accepts(token)
        cookie = request.cookies.get(self.cookie, "").encode(errors="replace")
        # Another site's page cannot add a header, not even one on another port of this host.
        from_our_page = request.method == "GET" or "x-seqml-page" in request.headers
        return from_our_page and hmac.compare_digest(cookie, self.session.encode())

    def _derive(self, purpose: str) -> str:
        return hmac.digest(self._token, purpose.encode(), "sha256").hex()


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
