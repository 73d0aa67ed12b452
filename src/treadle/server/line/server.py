"""The port: it holds a bounded number of connections, and always has room for a new one."""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from treadle.server.line.connection import Connection
from treadle.server.line.session import Session
from treadle.server.service import Service

MAX_CONNECTIONS = 1_000
BACKLOG = 2048
STOP_SECONDS = 5.0
_CROWDED = "The server has too many connections, and this one was the longest idle. Connect again."


class LineServer:
    """An idle connection has no time limit, since clients keep one for days. It goes only when its room is needed."""

    def __init__(self, service: Service, shut_down: Callable[[], None], room: int = MAX_CONNECTIONS) -> None:
        self._service, self._shut_down, self._room = service, shut_down, room
        # Both have the longest idle first. A stranger has not yet sent a command, or has no key.
        self._strangers: dict[Connection, None] = {}
        self._regulars: dict[Connection, None] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def serving(self, listener: socket.socket) -> AsyncIterator[None]:
        """On leaving, commands that are under way get their replies."""
        server = await asyncio.start_server(self._admit, sock=listener, backlog=BACKLOG)
        try:
            yield
        finally:
            server.close()
            for connection in [*self._strangers, *self._regulars]:
                connection.dismiss()
            if self._tasks:
                await asyncio.wait(self._tasks, timeout=STOP_SECONDS)
            for task in self._tasks:
                task.cancel()

    def _admit(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self._strangers) + len(self._regulars) >= self._room:
            # Strangers go first, but keep a tenth of the room, or newcomers would push each other out unheard.
            crowd = self._strangers if len(self._strangers) * 10 > self._room else self._regulars
            self._forget(idlest := next(iter(crowd)))
            idlest.dismiss(_CROWDED)
        connection = Connection(reader, writer, Session(self._service, self._shut_down), self._service)
        self._strangers[connection] = None
        task = asyncio.create_task(connection.converse(lambda: self._spoke(connection)))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: self._forget(connection))

    def _spoke(self, connection: Connection) -> None:
        if connection.session.caller and (connection in self._strangers or connection in self._regulars):
            self._forget(connection)
            self._regulars[connection] = None

    def _forget(self, connection: Connection) -> None:
        self._strangers.pop(connection, None)
        self._regulars.pop(connection, None)
