"""The supervisor's end of the socket that it shares with one child."""

import asyncio
import socket
from collections.abc import Callable, Iterable
from contextlib import suppress

from treadle._worker import messages
from treadle._worker.messages import Command, Deframer, Report


class Channel(asyncio.Protocol):
    """`received` gets the reports of each read. Going through them raises `msgspec.DecodeError` at a garbled one."""

    def __init__(self, own_end: socket.socket, received: Callable[[Iterable[Report]], None]) -> None:
        self._socket, self._received, self._loop = own_end, received, asyncio.get_running_loop()
        self._deframer = Deframer[Report](Report)
        self._transport: asyncio.Transport | None = None
        self.closed = self._loop.create_future()

    async def open(self) -> None:
        await self._loop.create_connection(lambda: self, sock=self._socket)

    def send(self, command: Command) -> None:
        if self._transport and not self._transport.is_closing():
            self._transport.write(messages.frame([command]))

    async def read_rest(self) -> None:
        """Read a dead child's last reports. No more follow, even if a process that it forked holds the socket."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RD)
        await self.closed

    def abort(self) -> None:
        if self._transport:
            self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self._transport = transport

    def connection_lost(self, exc: Exception | None) -> None:
        del self._received  # It leads back to the child's handle, whose descriptors would wait for the collector.
        if not self.closed.done():
            self.closed.set_result(None)

    def data_received(self, data: bytes) -> None:
        self._received(self._deframer.feed(data))
