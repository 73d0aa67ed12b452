"""A plain Django view in front of the ASGI application, so that it works under WSGI and ASGI alike."""

import asyncio
import os
import threading
from collections.abc import Callable, MutableMapping
from contextlib import suppress
from functools import cache
from typing import Any

from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import PermissionDenied
from django.db import connections, transaction
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.urls import NoReverseMatch, reverse
from django.views.decorators.csrf import csrf_exempt

from treadle.contrib.django._project import app
from treadle.contrib.django.models import CHANGE, VIEW
from treadle.server import Caller, asgi_app
from treadle.server.http.status import READ_ONLY

Message = MutableMapping[str, Any]

# An open stream would take up a WSGI worker for each tab, so it ends after one event and the page asks again.
_AGAIN = b'event: again\ndata: {"after":2}\n\n'
_STAFF_ONLY = "Sign in to this site as a staff user, and reload the page."
_MAY_NOT_VIEW = f"Your account may not see jobs. Ask a superuser for the permission {VIEW}."
_MAY_NOT_CHANGE = f"Your account may see jobs, but not change anything. Ask a superuser for the permission {CHANGE}."

_starting = threading.Lock()


def _outside_transactions(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    """With `ATOMIC_REQUESTS` on SQLite, the request would hold the lock that its own change waits for."""
    for alias in connections:
        view = transaction.non_atomic_requests(alias)(view)
    return view


@_outside_transactions
@login_not_required  # `LoginRequiredMiddleware` would otherwise answer the page's own requests with a redirect.
@csrf_exempt  # The application refuses a request from another origin itself.
def dashboard(request: HttpRequest, rest: str = "") -> HttpResponse:
    user: Any = request.user  # Its class is the project's own.
    if not (user.is_active and getattr(user, "is_staff", False)):
        return _ask_to_sign_in(request, rest)
    scope = _scope(request, rest)
    if not user.has_perm(CHANGE):
        if not user.has_perm(VIEW):
            return _forbid(rest, _MAY_NOT_VIEW)
        if request.method not in ("GET", "HEAD"):  # This goes by the method, so that it covers any new route too.
            return JsonResponse({"detail": _MAY_NOT_CHANGE}, status=403)
        scope[READ_ONLY] = True
    with _starting:
        application, loop = _server(os.getpid())
    call = AsgiCall(request.body)
    asyncio.run_coroutine_threadsafe(application(scope, call.receive, call.send), loop).result()
    return call.response


class AsgiCall:
    """One request's `receive` and `send`, which fill in a Django response."""

    def __init__(self, body: bytes) -> None:
        self.response = HttpResponse()
        self._unread: list[Message] = [{"type": "http.request", "body": body}]
        self._over = asyncio.Event()

    async def receive(self) -> Message:
        if self._unread:
            return self._unread.pop()
        await self._over.wait()
        return {"type": "http.disconnect"}

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.response.status_code = message["status"]
            for name, value in message["headers"]:
                self.response[name.decode("latin-1")] = value.decode("latin-1")
        elif not self._over.is_set():
            self.response.write(message.get("body", b""))
            if self.response["Content-Type"].startswith("text/event-stream"):
                self.response.write(_AGAIN)
                self._over.set()


@cache
def _server(pid: int) -> tuple[Any, asyncio.AbstractEventLoop]:
    """All requests share one application and its loop. Each process has its own, since a fork loses the thread."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="treadle-dashboard", daemon=True).start()
    return asgi_app(app, sign_in=lambda request: Caller(admin=True)), loop


def _scope(request: HttpRequest, rest: str) -> Message:
    headers = {name.lower(): value for name, value in request.headers.items()} | {"host": request.get_host()}
    headers.pop("authorization", None)  # It is for the site or its proxy, and would be taken for a key.
    return {
        "type": "http",
        "asgi": {"version": "3.0", "spec_version": "2.3"},  # From 2.4, a stream does not listen for the disconnect.
        "http_version": "1.1",
        "method": request.method,
        "scheme": request.scheme,
        "root_path": request.path.removesuffix(rest).removesuffix("/"),
        "path": request.path,
        "query_string": request.META.get("QUERY_STRING", "").encode("latin-1", "replace"),
        "headers": [(name.encode("latin-1"), value.encode("latin-1", "replace")) for name, value in headers.items()],
    }


def _ask_to_sign_in(request: HttpRequest, rest: str) -> HttpResponse:
    if not rest.startswith("api/"):
        with suppress(NoReverseMatch):
            return redirect_to_login(request.get_full_path(), reverse("admin:login"))
        if not request.user.is_authenticated:  # The site's own sign-in page may send any other user straight back.
            return redirect_to_login(request.get_full_path())
    return _forbid(rest, _STAFF_ONLY)


def _forbid(rest: str, reason: str) -> HttpResponse:
    if rest.startswith("api/"):
        return JsonResponse({"detail": reason}, status=403)
    raise PermissionDenied(reason)
