"""The line protocol's port. It limits the number of connections by closing an idle one for each new one."""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from treadle.server.line.connection import Connection
from treadle.server.line.session import Session
from treadle.server.service import Service

MAX_CONNECTIONS = 1_000
BACKLOG = 2048
STOP_TIMEOUT = 5.0
_TOO_MANY = "The server has too many connections, and this one was the longest idle. Connect again."


class LineServer:
    """An idle connection has no time limit, since clients keep one for days. It is closed only to make room."""

    def __init__(self, service: Service, shut_down: Callable[[], None], limit: int) -> None:
        self._service, self._shut_down, self._limit = service, shut_down, limit
        # Both have the longest idle first. A connection is anonymous until it has signed in and had a reply.
        self._anonymous: dict[Connection, None] = {}
        self._signed_in: dict[Connection, None] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def serving(self, listener: socket.socket) -> AsyncIterator[None]:
        """On leaving, commands that are under way get their replies."""
        server = await asyncio.start_server(self._accept, sock=listener, backlog=BACKLOG)
        try:
            yield
        finally:
            server.close()
            for connection in [*self._anonymous, *self._signed_in]:
                connection.close()
            if self._tasks:
                await asyncio.wait(self._tasks, timeout=STOP_TIMEOUT)
            for task in self._tasks:
                task.cancel()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self._anonymous) + len(self._signed_in) >= self._limit:
            # Anonymous connections are closed first, but keep a tenth of the places. Otherwise new clients would
            # push each other out before any could sign in.
            group = self._anonymous if len(self._anonymous) * 10 > self._limit else self._signed_in
            self._remove(idlest := next(iter(group)))
            idlest.close(_TOO_MANY)
        connection = Connection(reader, writer, Session(self._service, self._shut_down))
        self._anonymous[connection] = None
        task = asyncio.create_task(connection.serve(lambda: self._mark_active(connection)))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: self._remove(connection))

    def _mark_active(self, connection: Connection) -> None:
        if connection.session.caller and (connection in self._anonymous or connection in self._signed_in):
            self._remove(connection)
            self._signed_in[connection] = None

    def _remove(self, connection: Connection) -> None:
        self._anonymous.pop(connection, None)
        self._signed_in.pop(connection, None)
