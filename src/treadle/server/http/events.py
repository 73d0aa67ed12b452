"""The stream that keeps a dashboard current."""

import asyncio
import time
from collections.abc import AsyncIterator

import msgspec
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from treadle._ops.callers import explain
from treadle._ops.errors import Unauthorized
from treadle._ops.reports.overview import overview
from treadle.errors import StoreError
from treadle.server.http.context import RequestContext
from treadle.server.service import FRESH_SECONDS

# A host application signs its user in once for each stream, and cannot stop until its streams have ended.
LIFETIME = 10.0


class Stream(StreamingResponse):
    def __init__(self, context: RequestContext) -> None:
        # The header tells nginx to pass each event on at once.
        super().__init__(_events(context), headers={"X-Accel-Buffering": "no"}, media_type="text/event-stream")
        self._context = context

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._context.long_request():
            await super().__call__(scope, receive, send)


async def _events(context: RequestContext) -> AsyncIterator[bytes]:
    deadline = time.monotonic() + LIFETIME
    while not context.site.stopping and time.monotonic() <= deadline:
        try:
            await context.require_valid_key()
            event = _event("overview", await context.service.shared_read(overview, context.client, context.caller))
        except Unauthorized:
            break
        except StoreError as error:
            event = _event("unavailable", {"detail": explain(context.caller, error)})
        yield event
        await asyncio.sleep(FRESH_SECONDS)
    if not context.site.stopping:
        yield _event("again", {})


def _event(name: str, data: object) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (name.encode(), msgspec.json.encode(data))
