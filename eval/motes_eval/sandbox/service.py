"""The sandbox over HTTP, behind a key."""

from fastapi import APIRouter, FastAPI

from motes.sandbox import Program, Sandbox, Verdict
from motes.sandbox_client import Versions
from motes.service.access import RequireKey
from motes.service.json_route import JsonRoute
from motes.wire.base import Reply


class Health(Reply):
    status: str = "ok"


def create_app(sandbox: Sandbox, key: str) -> FastAPI:
    router = APIRouter(route_class=JsonRoute)

    @router.post("/run")
    async def run(body: Program) -> Verdict:
        """Run one program. It is ended if the caller goes away."""
        return await sandbox.run(body)

    @router.get("/versions")
    async def versions() -> Versions:
        return Versions(await sandbox.versions())

    @router.get("/health")
    async def health() -> Health:
        return Health()

    app = FastAPI(title="motes sandbox", docs_url=None, redoc_url=None)
    app.include_router(router)
    app.add_middleware(RequireKey, key=key)
    return app
