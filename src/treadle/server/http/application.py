"""The routes, put together as one ASGI application."""

from collections.abc import Collection
from pathlib import Path

from fastapi import Depends, FastAPI, Request, Response
from starlette.middleware.gzip import GZipMiddleware
from starlette.responses import FileResponse
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from treadle._base.version import __version__
from treadle.server.http import openapi, operator, refusals, status, tenant, views
from treadle.server.http.context import Site, as_admin
from treadle.server.http.guard import Guard

_SWAGGER = Path(__file__).parent / "swagger"
_DASHBOARD = Path(__file__).parent.parent / "dashboard"
_ABOUT = """Submit jobs and follow them. Every refusal is `{"detail": "..."}`, times are RFC 3339, and durations are
seconds. With a tenant's key, the routes for jobs, failures, tenants, tasks, the overview and events that an admin has
under `/api/admin/` are under `/api/own/`, and show that tenant alone."""


def application(site: Site, allow_hosts: Collection[str] = ()) -> ASGIApp:
    api = FastAPI(
        title="Treadle",
        version=__version__,
        description=_ABOUT,
        docs_url=None,
        redoc_url=None,
        default_response_class=Response,
        generate_unique_id_function=lambda route: route.name,
    )
    api.state.site = site
    # The busiest routes go first. They are added directly, since `include_router` would match each path twice.
    api.router.routes[:0] = tenant.router.routes
    api.include_router(status.router)
    for router in views.router, operator.router:
        api.include_router(router, prefix="/api/admin", tags=["Operators"], dependencies=[Depends(as_admin)])
    api.include_router(views.router, prefix="/api/own", include_in_schema=False)
    api.router.routes += _pages()
    refusals.install(api)
    openapi.complete(api, keys=site.service.auth)
    return Guard(api, None if site.service.auth else allow_hosts)


def _pages() -> list[BaseRoute]:
    """The dashboard's files and those of /docs. All their links are relative, so they work under any prefix."""
    # One mount at the root would take every request that the API should refuse with its own words.
    return [
        _file("/", _DASHBOARD / "index.html"),
        *(_file(f"/{file.name}", file) for file in _DASHBOARD.glob("*.*")),
        Mount("/assets", GZipMiddleware(StaticFiles(directory=_DASHBOARD / "assets", check_dir=False))),
        _file("/docs", _SWAGGER / "index.html"),
        _file("/docs/start.js", _SWAGGER / "start.js"),
        Mount("/docs/assets", StaticFiles(packages=[("fastapi_offline", "static")])),
    ]


def _file(path: str, file: Path) -> Route:
    async def send(request: Request) -> FileResponse:
        return FileResponse(file)

    return Route(path, send)
