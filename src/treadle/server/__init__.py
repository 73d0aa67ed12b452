"""The servers. `treadle serve` runs them, and `asgi_app` is the HTTP one for an application of your own to mount."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from treadle._model import checks
from treadle._ops.callers import Caller
from treadle.app import App

if TYPE_CHECKING:
    from starlette.requests import Request
    from starlette.types import ASGIApp

__all__ = ["Caller", "asgi_app"]


def asgi_app(
    app: App, *, sign_in: "Callable[[Request], Caller | Awaitable[Caller | None] | None] | None" = None
) -> "ASGIApp":
    """The HTTP API and the dashboard. They work under any prefix, and need no lifespan.

    `sign_in`, a `def` or `async def`, is given each request that has no key, and returns who sent it or None.
    """
    # Late, since the line protocol's clients and `treadle --help` need neither asyncio nor a web framework.
    from treadle.server.http.application import application
    from treadle.server.http.context import Site
    from treadle.server.service import Service

    if not isinstance(app, App):
        raise checks.refuse("asgi_app's first argument", "a treadle.App", app)
    if sign_in is not None and not callable(sign_in):
        raise checks.refuse("sign_in", "a function that takes a request and returns a Caller or None", sign_in)
    return application(Site(Service(app), sign_in))
