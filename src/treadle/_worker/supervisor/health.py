"""`--health-port`: any HTTP request gets 200 while the worker can make progress, and 503 with the reason otherwise."""

import asyncio
import json
from collections.abc import Callable
from contextlib import closing, suppress

from treadle.errors import WorkerError

REQUEST_TIMEOUT = 5.0


async def serve_health(host: str, port: int, find_problem: Callable[[], str | None]) -> asyncio.Server:
    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, EOFError, asyncio.LimitOverrunError, asyncio.CancelledError):
            async with asyncio.timeout(REQUEST_TIMEOUT):
                await reader.readuntil(b"\r\n\r\n")
            reason = find_problem()
            body = json.dumps({"status": "unavailable", "detail": reason} if reason else {"status": "ok"})
            writer.write(
                f"HTTP/1.1 {'503 Service Unavailable' if reason else '200 OK'}\r\n"
                f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n"
                f"Connection: close\r\n\r\n{body}".encode()
            )

    try:
        return await asyncio.start_server(answer, host, port)
    except OSError as error:
        raise WorkerError(f"Cannot listen on {host}:{port} ({error.strerror}). Choose another --health-port.") from None
