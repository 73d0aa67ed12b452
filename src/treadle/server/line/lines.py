"""One client's bytes as lines. A long line takes its tenant's room from its arrival until its answer."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import ExitStack

from treadle.server.budget import SMALL, OverBudget
from treadle.server.line.session import Session
from treadle.server.service import Service

MAX_LINE_WITHOUT_KEY = 4096
ARRIVAL_SECONDS = 30.0
READ = 2**16


class Lines:
    def __init__(self, reader: asyncio.StreamReader, session: Session, service: Service) -> None:
        self._reader, self._session, self._service = reader, session, service
        self._unread = bytearray()
        self._ended = True  # Whether the end of the current line has been taken from `_unread`.

    @property
    def limit(self) -> int:
        return self._service.max_job if self._session.caller else MAX_LINE_WITHOUT_KEY

    async def read(self) -> AsyncGenerator[bytes | str]:
        """Each line as bytes, or else as text the reason why it was not read.

        A line that passes the limit is given at once, as far as it has come, and the rest of it is dropped.
        """
        while self._unread or await self._receive():
            reason = None
            try:
                with ExitStack() as until_answered:
                    yield await self._read_line(until_answered)
            except OverBudget as error:
                reason = str(error)
            except TimeoutError:
                reason = f"A long line must arrive within {ARRIVAL_SECONDS:g} s. Send it again, and end it."
            if reason:
                yield reason
            while not self._ended and (self._unread or await self._receive()):
                self._take_piece()

    async def _read_line(self, until_answered: ExitStack) -> bytes:
        line, most = bytearray(self._take_piece()), self.limit + len(b"\r")
        while not self._ended and len(line) <= min(SMALL, most) and await self._receive():
            line += self._take_piece()
        if len(line) > SMALL and self._session.caller:
            take = until_answered.enter_context(self._service.budget.reserving(self._session.caller))
            take(len(line) - SMALL)
            async with asyncio.timeout(ARRIVAL_SECONDS):  # A client that has stalled must give its room back.
                while not self._ended and len(line) <= most and await self._receive():
                    line += (piece := self._take_piece())
                    take(len(piece))
        return bytes(line).removesuffix(b"\r") if self._ended else bytes(line)

    async def _receive(self) -> bool:
        """False once the client has sent all that it will."""
        self._unread += await self._reader.read(READ)
        return bool(self._unread)

    def _take_piece(self) -> bytes:
        """What has been received of the current line."""
        end = self._unread.find(b"\n")
        self._ended = end >= 0
        piece = bytes(self._unread[: end if self._ended else None])
        del self._unread[: len(piece) + 1]
        return piece
