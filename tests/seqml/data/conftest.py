import dataclasses
import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from seqml.data.catalog import PUBLISHED
from tests.seqml.data.makers import archives, write


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SEQML_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


class Mirror(ThreadingHTTPServer):
    """Stands in for the publishers' servers. `cut` ends each answer early."""

    def __init__(self, folder, monkeypatch):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.monkeypatch = folder, monkeypatch
        self.files, self.requests, self.cut = {}, [], False

    def publish(self, name):
        changed = []
        for archive in PUBLISHED[name].archives:
            content = write(self.folder / archive.file, archives(name)[archive.file]).read_bytes()
            self.files[archive.file] = content
            url = f"http://127.0.0.1:{self.server_port}/{archive.file}"
            changed.append(dataclasses.replace(archive, url=url, md5=(hashlib.md5(content).hexdigest(),)))
        self.monkeypatch.setitem(
            PUBLISHED, name, dataclasses.replace(PUBLISHED[name], archives=tuple(changed))
        )


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path[1:])
        content = self.server.files.get(self.path[1:])
        if content is None:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[:100] if self.server.cut else content)

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def no_real_addresses(monkeypatch):
    """A test that downloads by mistake fails on an address that names no host."""
    for name, published in PUBLISHED.items():
        blanked = tuple(dataclasses.replace(a, url=f"nowhere:{a.file}") for a in published.archives)
        monkeypatch.setitem(PUBLISHED, name, dataclasses.replace(published, archives=blanked))


@pytest.fixture
def mirror(tmp_path_factory, cache, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Mirror(tmp_path_factory.mktemp("mirror"), monkeypatch) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
