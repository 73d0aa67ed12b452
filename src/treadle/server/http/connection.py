"""uvicorn's HTTP connection, with the limits it lacks: on a request's head, on slow clients and on their number."""

import asyncio
from http import HTTPStatus
from types import SimpleNamespace
from typing import Any, NoReturn

import httptools
import msgspec
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD = 32 * 2**10
MAX_PIPELINED = 100
SLOW_SECONDS = 30.0
LINGER_SECONDS = 2.0

_LONG_HEAD = 431, f"The request's line and headers are over {MAX_HEAD:,} bytes. Send less in them."
_CROWDED = 503, "The server has too many connections. Connect again."


class Crowd:
    """The open connections, the longest idle first. An idle or slow one makes way for a newcomer."""

    def __init__(self, room: int) -> None:
        self._room = room
        self._connections: dict[Connection, None] = {}

    def admit(self, newcomer: "Connection") -> None:
        self._connections[newcomer] = None
        if len(self._connections) > self._room:
            idlest = next(each for each in self._connections if not each.is_served)
            idlest.refuse(*_CROWDED)
            idlest.transport.abort()  # Lingering would keep its file.
            self.forget(idlest)

    def renew(self, connection: "Connection") -> None:
        if connection in self._connections:
            self._connections[connection] = self._connections.pop(connection)

    def forget(self, connection: "Connection") -> None:
        self._connections.pop(connection, None)


class Connection(HttpToolsProtocol):
    def __init__(self, crowd: Crowd, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._crowd = crowd
        self._unparsed = 0  # The bytes since the parser last gave up a part of a body, or ended a request.
        self._midway = self._refused = False
        self._arrival: asyncio.TimerHandle | None = None
        self._departure: asyncio.TimerHandle | None = None

    @property
    def is_served(self) -> bool:
        """Whether it waits for the server, and not the server for it."""
        cycle = self.cycle
        return bool(cycle and not (cycle.response_complete or cycle.more_body or self.flow.write_paused))

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._expect_request()
        self._crowd.admit(self)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._crowd.forget(self)
        for timer in self._arrival, self._departure:
            if timer:
                timer.cancel()

    def data_received(self, data: bytes) -> None:
        if self._refused:
            return
        self._unset_keepalive_if_required()
        self._unparsed += len(data)
        while data:
            data = self._feed(data)
        if self._unparsed > MAX_HEAD:
            self.refuse(*_LONG_HEAD)
        elif self._midway or not self.is_served:
            self._expect_request()

    def on_message_begin(self) -> None:
        if len(self.pipeline) >= MAX_PIPELINED:
            self._halt(429, f"Over {MAX_PIPELINED} requests are pipelined. Read some answers before sending more.")
        self._midway = True
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        if len(self.url) + sum(len(name) + len(value) + 4 for name, value in self.headers) > MAX_HEAD:
            self._halt(*_LONG_HEAD)
        if self.parser.get_method() == b"CONNECT":
            self._halt(405, "This server is not a proxy.")
        super().on_headers_complete()
        if self.cycle and not self.cycle.keep_alive:
            # uvicorn would close as soon as it has answered, although a refused body may still be on its way.
            outlet: Any = SimpleNamespace(write=self.transport.write, is_closing=self.transport.is_closing)
            outlet.close, self.cycle.transport = self._hang_up, outlet

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._unparsed, self._midway = 0, False
        if self._arrival:
            self._arrival.cancel()
            self._arrival = None
        if self.cycle and self.cycle.response_complete:
            self.cycle.more_body = False  # uvicorn does not note the end of a request that it answered early.
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self._crowd.renew(self)
        super().on_response_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._departure = self.loop.call_later(SLOW_SECONDS, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._departure:
            self._departure.cancel()

    def refuse(self, status: int, detail: str) -> None:
        """Answer and hang up. Closing with bytes unread would reset the connection, and the answer could be lost."""
        if self._refused or self.transport.is_closing():
            return
        self._refused = True
        self.pipeline.clear()
        cycle = self.cycle
        if not cycle or not cycle.response_started or (cycle.response_complete and not cycle.more_body):
            body = msgspec.json.encode({"detail": detail})
            head = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\ncontent-type: application/json\r\n"
            self.transport.write(f"{head}content-length: {len(body)}\r\nconnection: close\r\n\r\n".encode() + body)
        if cycle:
            cycle.disconnected = True
            cycle.message_event.set()
        self.flow.resume_reading()
        self.loop.call_later(LINGER_SECONDS, self.transport.abort)

    def _hang_up(self) -> None:
        """A client that sends all before it reads gets the time to do so."""
        if self._midway:
            self._refused = True
            self.transport.write_eof()
            self.loop.call_later(SLOW_SECONDS, self.transport.abort)
        else:
            self.transport.close()

    def _feed(self, data: bytes) -> bytes:
        """Return what has to be parsed again."""
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            return self._decline_upgrade() + data[upgrade.args[0] :]
        except httptools.HttpParserError:
            self.refuse(400, "This is not a valid HTTP/1.1 request. The line protocol has a port of its own.")
        return b""

    def _halt(self, status: int, detail: str) -> NoReturn:
        self.refuse(status, detail)
        raise ValueError(detail)  # Stops the parser.

    def _expect_request(self) -> None:
        self._arrival = self._arrival or self.loop.call_later(SLOW_SECONDS, self._overdue)

    def _overdue(self) -> None:
        self._arrival = None
        if self.is_served:  # The next request is behind a long one, and is not being read.
            self._expect_request()
        else:
            self.refuse(408, f"No whole request arrived within {SLOW_SECONDS:g} s.")

    def _should_upgrade(self) -> bool:
        return True  # So uvicorn leaves every such request to `_decline_upgrade`.

    def _decline_upgrade(self) -> bytes:
        """The head without its offer of HTTP/2, which Java's client makes: the parser skips the body after one."""
        start = b"%b %b HTTP/1.1" % (self.parser.get_method(), self.url)
        headers = [b"%b: %b" % header for header in self.headers if header[0] != b"upgrade"]
        self.parser = httptools.HttpRequestParser(self)
        return b"\r\n".join([start, *headers, b"", b""])
