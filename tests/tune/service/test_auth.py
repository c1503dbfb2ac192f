"""Who gets in."""

import html
import os
import re
import socket
import stat
import sys
import time

import pytest

from seqml import InputError
from tests.tune.service.serving import TOKEN, http
from tune.service import api, browser, sessions, sign_in, tokens
from tune.service.auth import Auth
from tune.storage import files


def test_every_route_needs_the_token_but_health_and_signing_in(front):
    routes = {
        (method, route.path)
        for route in api.router.routes + browser.router.routes + sign_in.router.routes
        for method in route.methods
    }
    assert len(routes) > 15
    for token in (None, "wrong", TOKEN[:-1]):
        with http(front.url, token) as client:
            for method, path in routes | {("GET", "/openapi.json"), ("GET", "/nowhere")}:
                if (method, path) != ("GET", "/login"):
                    assert client.request(method, path.replace("{name}", "s")).status_code == 401, path
    assert front.anonymous.get("/login").status_code == 200
    assert front.anonymous.get("/healthz").json() == {"status": "ok"}
    front.supervisor.healthy = False
    assert front.anonymous.get("/healthz").status_code == 503


def test_a_browser_signs_in_and_only_our_page_can_act_for_it(front):
    browser = front.anonymous
    assert browser.post("/login", data={"token": "é"}).status_code == 401
    answer = browser.post("/login", data={"token": f" {TOKEN}\n", "back": "/sweeps/a b"})
    assert answer.headers["location"] == "/sweeps/a%20b"
    cookie = answer.headers["set-cookie"]
    assert TOKEN not in cookie and "HttpOnly" in cookie and "SameSite=lax" in cookie
    assert browser.post("/login", data={"token": TOKEN, "back": "//else.invalid"}).headers["location"] == "/"
    assert browser.get("/api/sweeps").json() == []
    assert browser.post("/api/sweeps/s/stop").status_code == 401
    assert browser.post("/api/sweeps/s/stop", headers={"X-Seqml-Page": "1"}).status_code == 404
    browser.post("/logout", headers={"X-Seqml-Page": "1"})
    assert browser.get("/api/sweeps").status_code == 401


def test_each_sign_in_has_a_cookie_of_its_own_which_signing_out_revokes(front, out):
    with http(front.url, None) as other:
        (name, first), (_, second) = (
            next(iter(each.post("/login", data={"token": TOKEN}).cookies.items()))
            for each in (front.anonymous, other)
        )
        assert front.anonymous.get("/").headers["cache-control"] == "no-store"
        front.anonymous.post("/logout", headers={"X-Seqml-Page": "1"})
        assert front.anonymous.get("/", headers={"Cookie": f"{name}={first}"}).status_code == 401
        assert other.get("/").status_code == 200
    restarted = Auth(TOKEN).sessions
    assert (restarted.has(first), restarted.has(second)) == (False, True)
    assert not Auth("a-new-token").sessions.has(second)
    kept = list(tokens.token_file().with_name("sessions").iterdir())
    assert kept and not any(second in path.name or path.read_bytes() for path in kept)
    assert not out.exists()


def test_a_session_expires_and_is_cleared_away(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    known = Auth(TOKEN).sessions
    old = known.begin()
    (path,) = (tmp_path / "seqml/sessions").iterdir()
    os.utime(path, (0, time.time() - sessions.LIFE_SECONDS - 1))
    assert not known.has(old)
    assert known.has(known.begin()) and not path.exists()


def test_sessions_work_without_a_folder_to_keep_them_in(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (tmp_path / "seqml").touch()
    known = Auth(TOKEN).sessions
    cookie = known.begin()
    assert known.has(cookie)
    known.end(cookie)
    assert not known.has(cookie)


def test_signing_in_keeps_the_link_and_leads_to_no_other_site(front):
    def after(back):
        return front.anonymous.post("/login", data={"token": TOKEN, "back": back}).headers["location"]

    link = "/api/sweeps/a%3F%25/table?format=latex&metrics=a%26b"
    form = front.anonymous.get(link, headers={"Accept": "text/html"}).text
    assert after(html.unescape(re.search(r'name="back" value="(.*?)"', form)[1])) == link
    assert [after(back) for back in ("http://else.invalid", "/\\else.invalid")] == ["/", "/%5Celse.invalid"]


def test_large_bodies_get_413(front):
    assert front.http.post("/api/sweeps", content=b"#" * (256 * 1024 + 1)).status_code == 413
    answer = front.http.post("/api/sweeps", content=(b"#" * 1024 for _ in range(257)))  # of no stated length
    assert (answer.status_code, "256 KiB" in answer.text) == (413, True)
    assert front.anonymous.post("/login", content=b"#" * 5000).status_code == 413


def test_the_api_page_lists_every_route_and_needs_nothing_from_outside(front):
    page, schema = front.http.get("/docs").text, front.http.get("/openapi.json").json()
    assert {"/healthz", "/api/sweeps", "/api/sweeps/{name}/stop"} < schema["paths"].keys()
    assert all(path in page for path in schema["paths"])
    assert schema["paths"]["/api/sweeps"]["post"]["security"] == [{"HTTPBearer": []}]
    assert not re.search(r"https?://|[\"']//", page)


def test_a_token_is_made_once_and_kept_private(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    token, place = tokens.servers_token()
    assert (len(token), place) == (64, str(tmp_path / "seqml/token"))
    assert stat.S_IMODE(tokens.token_file().stat().st_mode) == 0o600
    assert tokens.servers_token()[0] == token
    tokens.token_file().write_bytes(b"\xef\xbb\xbfedited\r\n")
    assert tokens.servers_token()[0] == "edited"
    monkeypatch.setenv("SEQML_TOKEN", "two words")
    with pytest.raises(InputError, match="ASCII, without spaces"):
        tokens.servers_token()


def test_serve_says_why_it_cannot_start(cli, out, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refusals = {"Address already in use": cli("serve", "--port", taken.getsockname()[1])}
    refusals["does not exist"] = cli("serve", "--data", "absent")
    refusals["needs --address"] = cli("serve", "--wait-for-nodes")
    with files.try_lock(out / "service"):
        refusals["Another seqml serve"] = cli("serve")
    monkeypatch.setitem(sys.modules, "fastapi", None)
    refusals["pip install 'fastapi>="] = cli("serve")
    for words, done in refusals.items():
        assert (done.code, words in done.err) == (2, True), done.err
