"""What the routes share."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Annotated, TypeVar

from fastapi import Depends, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from tune.service.auth import Auth
from tune.service.render_cache import ProcessPool, RenderCache
from tune.service.submissions import Conflict, Submissions
from tune.service.supervisor import Supervisor
from tune.storage.versions import find_version

T = TypeVar("T")


class Use(BaseModel):
    used: float
    total: float


class Cluster(BaseModel):
    up: bool = Field(description="Whether Ray answers. While it does not, the figures are 0.")
    nodes: int
    cpus: Use
    gpus: Use


@dataclass(frozen=True)
class Service:
    submissions: Submissions
    supervisor: Supervisor
    auth: Auth
    render_cache: RenderCache = field(default_factory=RenderCache)

    def cluster(self) -> Cluster:
        seen = self.supervisor.cluster or {"nodes": [], "free": {}}

        def use(kind: str) -> Use:
            total = sum(node.get(kind, 0) for node in seen["nodes"])
            return Use(used=round(max(0, total - seen["free"].get(kind, 0)), 4), total=total)

        return Cluster(up=self.supervisor.healthy, nodes=len(seen["nodes"]), cpus=use("CPU"), gpus=use("GPU"))

    async def rendering(
        self,
        pool: ProcessPool,
        function: Callable[..., T],
        name: str | tuple[str, ...],
        *options: Hashable,
        lag: bool = False,
    ) -> T:
        """Return one of `tune.service.renderings`."""
        names = [name] if isinstance(name, str) else name
        revision = tuple([await run_in_threadpool(self._revision, sweep) for sweep in names])
        return await self.render_cache.rendering(
            pool, revision, function, self.submissions.settings.out, name, *options, lag=lag
        )

    def _revision(self, name: str) -> int:
        version = find_version(self.submissions.store, name)
        revision = self.submissions.revision(version.sweep)
        if not revision and version.number is None:
            raise Conflict(f"The sweep {name!r} has not begun, so it has no results yet.")
        return revision


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(_service)]
