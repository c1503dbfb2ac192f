import threading
import time
from types import SimpleNamespace

import pytest
import uvicorn

import tune
from tests.service.support import TOKEN, http
from tests.sweeps.conftest import cli, out, runner
from tune.service.desk import Desk
from tune.service.guard import Guard
from tune.service.parts import Service
from tune.service.server import make_app
from tune.service.site import Site
from tune.service.workshop import Workshop

__all__ = ["cli", "out", "runner"]


@pytest.fixture(scope="session")
def workshop():
    """Shared, since its processes take a second to start."""
    workshop = Workshop()
    yield workshop
    workshop.close()


@pytest.fixture
def front(out, workshop, monkeypatch):
    """The real HTTP server with no Ray behind it, so that a submitted sweep stays as it is."""
    desk = Desk(Site.of(out))
    supervisor = SimpleNamespace(healthy=True, cluster={"nodes": [{"CPU": 2.0}], "free": {"CPU": 1.5}})
    app = make_app(Service(desk, supervisor, Guard(TOKEN), workshop))
    server = uvicorn.Server(uvicorn.Config(app, port=0, log_level="warning"))
    thread = threading.Thread(target=server.run)
    thread.start()
    while not server.started and thread.is_alive():
        time.sleep(0.01)
    url = f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}"
    monkeypatch.setenv("SEQML_TOKEN", TOKEN)
    with http(url) as signed, http(url, None) as anonymous:
        client = tune.connect(url)
        yield SimpleNamespace(
            url=url,
            app=app,
            desk=desk,
            supervisor=supervisor,
            http=signed,
            anonymous=anonymous,
            client=client,
        )
    server.should_exit = True
    thread.join()
