import threading
import time
from types import SimpleNamespace

import pytest
import uvicorn

import tune
from tests.tune import warm
from tests.tune.service.serving import TOKEN, http
from tune.service.auth import Auth
from tune.service.render_cache import ProcessPool, RenderCache
from tune.service.server import make_app
from tune.service.settings import ServiceSettings
from tune.service.state import Service
from tune.service.submissions import Submissions


@pytest.fixture(scope="session")
def render_cache():
    """Its processes are forked warm, and those that it keeps serve every test."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ProcessPool, "context", warm.CONTEXT)
        render_cache = RenderCache()
    yield render_cache
    render_cache.close()


@pytest.fixture(scope="session")
def server():
    """The real HTTP server. Each test puts a service of its own behind it."""
    auth = Auth(TOKEN)
    app = make_app(SimpleNamespace(auth=auth))
    server = uvicorn.Server(uvicorn.Config(app, port=0, log_level="warning"))
    thread = threading.Thread(target=server.run)
    thread.start()
    while not server.started and thread.is_alive():
        time.sleep(0.01)
    port = server.servers[0].sockets[0].getsockname()[1]
    yield SimpleNamespace(url=f"http://127.0.0.1:{port}", app=app, auth=auth)
    server.should_exit = True
    thread.join()


@pytest.fixture
def front(server, out, render_cache, monkeypatch):
    """The service with no Ray behind it, so that a submitted sweep stays as it is."""
    submissions = Submissions(ServiceSettings.of(out))
    supervisor = SimpleNamespace(healthy=True, cluster={"nodes": [{"CPU": 2.0}], "free": {"CPU": 1.5}})
    server.app.state.service = Service(submissions, supervisor, server.auth, render_cache)
    monkeypatch.setenv("SEQML_TOKEN", TOKEN)
    with http(server.url) as signed, http(server.url, None) as anonymous:
        yield SimpleNamespace(
            url=server.url,
            submissions=submissions,
            supervisor=supervisor,
            http=signed,
            anonymous=anonymous,
            client=tune.connect(server.url),
        )
