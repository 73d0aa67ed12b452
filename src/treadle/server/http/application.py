"""The routes, put together as one ASGI application."""

from collections.abc import Collection

from fastapi import Depends, FastAPI, Response
from starlette.types import ASGIApp

from treadle._base.version import __version__
from treadle.server.http import openapi, operator, pages, refusals, status, tenant, views
from treadle.server.http.context import as_admin
from treadle.server.http.guard import Guard
from treadle.server.http.site import Site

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
    api.router.routes += pages.routes()
    refusals.install(api)
    openapi.complete(api, keys=site.service.auth)
    return Guard(api, None if site.service.auth else allow_hosts)
