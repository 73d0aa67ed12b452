"""JSON on its way out. A large reply uses its tenant's budget for as long as the client has not read it."""

from collections.abc import AsyncIterator, Mapping
from typing import Any

import msgspec
from starlette.responses import Response, StreamingResponse
from starlette.types import Message, Receive, Scope, Send

from treadle._base.text import shorten
from treadle.server.budget import SMALL, Budget, slices

CALLER = "treadle.caller"  # The key of the caller in a request's scope.


class Json(Response):
    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return content if isinstance(content, bytes) else msgspec.json.encode(content)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await super().__call__(scope, receive, send if len(self.body) <= SMALL else _paced(scope, send))


class JsonInParts(StreamingResponse):
    media_type = "application/json"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await super().__call__(scope, receive, _paced(scope, send))


def encoded(reply: bytes | AsyncIterator[bytes], status: int = 200) -> Response:
    return Json(reply, status) if isinstance(reply, bytes) else JsonInParts(reply, status)


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Json:
    return Json({"detail": shorten(detail, 2_000)}, status, headers)


def _paced(scope: Scope, send: Send) -> Send:
    """Send in slices. An ASGI server buffers a whole message, however slow its client, and makes only the next wait."""
    budget: Budget = scope["app"].state.site.service.budget
    unsent: list[Message] = []

    async def paced(message: Message) -> None:
        if message["type"] == "http.response.start":
            return unsent.append(message)
        with budget.reserving(scope[CALLER]) as take:
            # It is too late to refuse a change that has been made, or a reply that has begun.
            take(len(message["body"]), force=scope["method"] != "GET" or not unsent)
            if unsent:
                await send(unsent.pop())
            for piece in slices(message["body"]):
                await send({"type": "http.response.body", "body": piece, "more_body": True})
            if not message.get("more_body"):
                await send({"type": "http.response.body", "body": b""})

    return paced
