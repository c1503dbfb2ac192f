"""No credential goes to a server that the user neither named nor started."""

import os
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import seqml
import tune
from tests.tune.service.serving import TOKEN
from tests.tune.sweeps import sweep_of
from tune.service import tokens
from tune.service.own_servers import registered

OWN_SERVER = """
import socket, time
from tune.service.own_servers import registered
with registered(), socket.create_server(("127.0.0.1", 0)) as listener:
    print(listener.getsockname()[1], flush=True)
    time.sleep(60)
"""


class Recorder(BaseHTTPRequestHandler):
    """Answers as a server without sweeps does."""

    def do_GET(self):
        self.server.heard.append(self.headers["Authorization"])
        self.send_response(307 if self.server.forward else 200)
        self.send_header(
            *("Location", self.server.forward) if self.server.forward else ("X-Seqml-Version", "1")
        )
        self.end_headers()
        self.wfile.write(b"[]")

    def do_POST(self):
        self.do_GET()

    def log_message(self, *_):
        pass


@contextmanager
def listening(port=0, host="127.0.0.1"):
    with HTTPServer((host, port), Recorder) as server:
        server.heard, server.forward, server.url = [], None, f"http://{host}:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture(autouse=True)
def saved_token(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    tokens.token_file().parent.mkdir()
    tokens.token_file().write_text(TOKEN)


@pytest.fixture
def stranger(monkeypatch):
    """Another program, which holds the default port."""
    with listening() as server:
        monkeypatch.setattr("tune.service.client.DEFAULT_PORT", server.server_port)
        yield server


@pytest.mark.parametrize("given", ["", "given"])
def test_no_command_asks_a_server_that_is_not_named(cli, stranger, monkeypatch, given):
    monkeypatch.setenv("SEQML_TOKEN", given)
    trial_id = tune.sweep(sweep_of(seeds=1)).trials["trial_id"][0]
    for command in (["logs", trial_id], ["logs", "s"], ["status"], ["table", "s"], ["resume", "s"]):
        assert cli(*command).code == 0
    for command in (["submit", sweep_of()], ["logs", "s", "-f"], ["stop", "s"], ["stop", "s", "--cell=0"]):
        done = cli(*command)
        assert (done.code, "set SEQML_SERVER and SEQML_TOKEN" in done.err) == (2, True)
    with pytest.raises(seqml.InputError, match="running no `seqml serve`"):
        tune.connect(token="given").sweeps()
    assert stranger.heard == []


def test_a_named_server_gets_a_given_token_and_never_the_saved_one(cli, stranger, monkeypatch):
    done = cli("status", "--server", stranger.url)
    assert (done.code, "set SEQML_TOKEN" in done.err) == (2, True)
    monkeypatch.setenv("SEQML_TOKEN", "given")
    assert cli("status", "--server", stranger.url).code == 0
    assert stranger.heard == ["Bearer given"]


def test_the_users_own_server_needs_no_name_and_no_token(cli, front, monkeypatch):
    port = int(front.url.rpartition(":")[2])
    monkeypatch.delenv("SEQML_TOKEN")
    monkeypatch.setattr("tune.service.client.DEFAULT_PORT", port)
    with registered():
        assert cli("submit", sweep_of()).code == 0
        assert [each.name for each in tune.connect(f"localhost:{port}").statuses()] == ["s"]
    assert cli("submit", sweep_of()).code == 2


def test_it_does_not_vouch_for_its_other_addresses_or_for_its_port_once_it_is_dead():
    with ExitStack() as stack:
        own = stack.enter_context(
            subprocess.Popen([sys.executable, "-c", OWN_SERVER], stdout=subprocess.PIPE)
        )
        stack.callback(own.kill)
        port = int(own.stdout.readline())
        client = tune.connect(f"127.0.0.1:{port}")
        others = [stack.enter_context(listening())]
        if sys.platform == "linux":
            others.append(stack.enter_context(listening(port, "127.0.0.2")))
        for other in others:
            with pytest.raises(seqml.InputError, match="running no `seqml serve`"):
                tune.connect(other.url).sweeps()
        own.kill()
        own.wait()
        others.append(stack.enter_context(listening(port)))
        with pytest.raises(seqml.InputError, match="running no `seqml serve`"):
            client.sweeps()
    assert not any(other.heard for other in others)


def test_a_client_that_has_been_answered_checks_again(stranger):
    client = tune.connect()
    with registered():
        client.sweeps()
    with pytest.raises(seqml.InputError, match="running no `seqml serve`"):
        client.sweeps()
    assert stranger.heard == [f"Bearer {TOKEN}"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs a second loopback address")
def test_neither_a_proxy_nor_a_redirect_gets_the_token(stranger, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("http_proxy", stranger.url)
    with listening(host="127.0.0.2") as named:
        named.forward = stranger.url
        with pytest.raises(seqml.InputError, match="answers 307"):
            tune.connect(named.url, "given").sweeps()
    assert (named.heard, stranger.heard) == (["Bearer given"], [])
