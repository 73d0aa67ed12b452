"""What keeps other web sites out: the checks of Origin and Host, and the headers that bind a browser."""

import re
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from ipaddress import ip_address

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from treadle._base.text import shown
from treadle.server.http.replies import problem

_POLICY = b"default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
_HEADERS = [
    (b"content-security-policy", _POLICY),
    (b"x-content-type-options", b"nosniff"),
    (b"x-frame-options", b"DENY"),
    (b"referrer-policy", b"same-origin"),
]
_UNCACHED = [*_HEADERS, (b"cache-control", b"no-store")]
_CACHED = [*_HEADERS, (b"cache-control", b"max-age=31536000, immutable")]


class Guard:
    """`hosts` are the names to answer to beside localhost and addresses. None allows any, which is safe with keys."""

    def __init__(self, app: ASGIApp, hosts: Collection[str] | None) -> None:
        self._app, self._hosts = app, None if hosts is None else {"localhost", *map(_name, hosts)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        path = scope["path"].removeprefix(scope.get("root_path", ""))

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                hashed = path.startswith("/assets/") and message["status"] < 400  # Its name changes with its content.
                message["headers"] = [*message.get("headers", ()), *(_CACHED if hashed else _UNCACHED)]
            await send(message)

        objection = None if path == "/health" else self._objection(dict(scope["headers"]))
        await (problem(403, objection) if objection else self._app)(scope, receive, send_guarded)

    def _objection(self, headers: dict[bytes, bytes]) -> str | None:
        host = headers.get(b"host", b"localhost").decode("latin-1").lower()
        if self._hosts is not None and (name := _name(host)) not in self._hosts and not _is_address(name):
            return f"This server has no keys, so it refuses the Host {shown(name)}. Name it in --allow-host."
        # A proxy may have changed the Host, so a browser's Sec-Fetch-Site is trusted too. No page can set that header.
        if b"origin" in headers and headers.get(b"sec-fetch-site") != b"same-origin":
            scheme, _, site = headers[b"origin"].decode("latin-1").lower().partition("://")
            if not site or site != host.removesuffix(":443" if scheme == "https" else ":80"):
                return "Requests from another Origin are refused. Call the API from your own server, not from a page."
        return None


def _name(host: str) -> str:
    match = re.fullmatch(r"(?:\[(.*)\]|([^:]*))(?::[0-9]*)?", host)
    return (match[1] or match[2] or "" if match else host).lower().removesuffix(".")


@lru_cache(64)
def _is_address(name: str) -> bool:
    with suppress(ValueError):
        return bool(ip_address(name))
    return False
