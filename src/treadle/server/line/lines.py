"""One client's bytes as lines. A long line counts against its tenant's budget until it has been answered."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import ExitStack

from treadle.server.budget import SMALL, OverBudget
from treadle.server.line.session import Session

MAX_LINE_WITHOUT_KEY = 4096
LONG_LINE_TIMEOUT = 30.0
READ_SIZE = 2**16


class Lines:
    def __init__(self, reader: asyncio.StreamReader, session: Session) -> None:
        self._reader, self._session = reader, session
        self._unread = bytearray()
        self._ended = True  # Whether the end of the current line has been taken from `_unread`.

    @property
    def limit(self) -> int:
        return self._session.service.max_job if self._session.caller else MAX_LINE_WITHOUT_KEY

    async def read(self) -> AsyncGenerator[bytes | str]:
        """Yield each line as bytes. For a line that could not be read, yield the reason as text.

        A line that passes the limit is yielded at once, as far as it has come, and the rest of it is dropped.
        """
        while self._unread or await self._receive():
            reason = None
            try:
                with ExitStack() as until_answered:
                    yield await self._read_line(until_answered)
            except OverBudget as error:
                reason = str(error)
            except TimeoutError:
                reason = f"A long line must arrive within {LONG_LINE_TIMEOUT:g} s. Send it again, and end it."
            if reason:
                yield reason
            while not self._ended and (self._unread or await self._receive()):
                self._take_piece()

    async def _read_line(self, until_answered: ExitStack) -> bytes:
        line, max_length = bytearray(self._take_piece()), self.limit + len(b"\r")
        while not self._ended and len(line) <= min(SMALL, max_length) and await self._receive():
            line += self._take_piece()
        if len(line) > SMALL and self._session.caller:
            take = until_answered.enter_context(self._session.service.budget.reserving(self._session.caller))
            take(len(line) - SMALL)
            async with asyncio.timeout(LONG_LINE_TIMEOUT):  # A client that has stalled must give its budget back.
                while not self._ended and len(line) <= max_length and await self._receive():
                    line += (piece := self._take_piece())
                    take(len(piece))
        return bytes(line).removesuffix(b"\r") if self._ended else bytes(line)

    async def _receive(self) -> bool:
        """Read more input. Return False at its end."""
        self._unread += await self._reader.read(READ_SIZE)
        return bool(self._unread)

    def _take_piece(self) -> bytes:
        """Remove and return what has been received of the current line."""
        end = self._unread.find(b"\n")
        self._ended = end >= 0
        piece = bytes(self._unread[: end if self._ended else None])
        del self._unread[: len(piece) + 1]
        return piece
