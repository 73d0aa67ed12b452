"""The routes about the server itself."""

from typing import Literal

from fastapi import APIRouter, Request, Response
from msgspec import Struct

from treadle._base.version import __version__
from treadle._ops import store
from treadle.server.http import metrics
from treadle.server.http.context import Anyone, AsAdmin, Site, caller_id, key_of
from treadle.server.http.openapi import described
from treadle.server.http.replies import Json

READ_ONLY = "treadle.read_only"  # A host application sets this key of the scope if its user may change nothing.


class Health(Struct):
    status: Literal["healthy"]


class Session(Struct):
    """`api` is where the caller's dashboard routes are, from the server's root.

    A request that has `caller` in its header X-Treadle-Caller is refused if it comes from any other caller.
    `read_only` says that the site around this server refuses the caller every change.
    """

    caller: str
    admin: bool
    read_only: bool
    tenant: str | None
    sign_in: Literal["key", "host", "none"]
    version: str
    store: str | None
    api: str


router = APIRouter(tags=["Server"])


@router.head("/health", include_in_schema=False)
@router.get("/health", **described(Health, security=[]))
async def check_health(request: Request) -> Response:
    """200 if the store answers. It needs no key."""
    site: Site = request.app.state.site
    await site.service.shared_read(store.ping, site.service.client)
    return Json(Health("healthy"))


@router.get("/metrics", **described("text/plain"))
async def get_metrics(context: AsAdmin) -> Response:
    return Response(await context.call(metrics.exposition), media_type=metrics.MEDIA_TYPE)


@router.get("/api/session", **described(Session))
async def get_session(context: Anyone) -> Response:
    """Who the server takes the caller for."""
    admin = context.caller.admin
    return Json(
        Session(
            caller=caller_id(context.caller),
            admin=admin,
            read_only=READ_ONLY in context.request.scope,
            tenant=context.caller.tenant,
            sign_in="none" if not context.service.auth else "key" if key_of(context.request) else "host",
            version=__version__,
            store=store.location(context.client) if admin else None,
            api="api/admin/" if admin else "api/own/",
        )
    )
