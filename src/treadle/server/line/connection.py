"""One client's bytes as lines, and the replies in the same order."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable
from contextlib import suppress

from treadle.server.line.session import Session, refusal

MAX_LINE_WITHOUT_KEY = 4096
WRITE_SECONDS = 30.0
PARTING_SECONDS = 1.0
_READ = 2**16
# Any web page can make a browser post to this port, with commands in the body. A request line or a Host header comes
# before that body even if the request line is too long to be read whole, and a TLS handshake can carry chosen bytes.
_WEB = re.compile(rb"[A-Z-]+ \S+ HTTP/\d|(?i:host):|\x16\x03")
_QUESTION = re.compile(rb"(?i)\s*(LIST|STAT)")
_NOT_HTTP = refusal("This port speaks the line protocol, not HTTP. Use `treadle shell`, or the server's --port.")


class Connection:
    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, session: Session, max_line: int
    ) -> None:
        self._reader, self._writer, self.session, self._max_line = reader, writer, session, max_line
        self._answering = self._dismissed = False

    async def converse(self, spoke: Callable[[], None]) -> None:
        try:
            with suppress(OSError):  # Also the timeouts.
                await self._answer_lines(spoke)
                self._writer.close()
                await asyncio.wait_for(self._writer.wait_closed(), WRITE_SECONDS)
        finally:
            self._writer.transport.abort()

    def dismiss(self, reason: str | None = None) -> None:
        """Close the connection, but not between a command and its reply."""
        self._dismissed = True
        if not self._answering:
            if reason and not self._writer.is_closing() and not self._writer.transport.get_write_buffer_size():
                with suppress(RuntimeError):  # Our half of it may be closed already.
                    self._writer.write(refusal(reason) + b"\n")
            self._writer.close()

    async def _answer_lines(self, spoke: Callable[[], None]) -> None:
        async for line in self._lines():
            if self._dismissed:
                return
            if _WEB.match(line):
                return await self._turn_away()
            if self._writer.is_closing() and _QUESTION.match(line):
                continue  # The client has left. Its changes are still made, but nobody would read this answer.
            self._answering = True
            reply = await self._answer(line)
            self._answering = False
            if reply and not self._writer.is_closing():
                spoke()
                self._writer.write(reply + b"\n")
                with suppress(ConnectionError):  # The lines that have been read still count.
                    async with asyncio.timeout(WRITE_SECONDS):
                        await self._writer.drain()
            if self._dismissed:
                return
            await asyncio.sleep(0)  # A flood of lines that need no store would otherwise keep the loop to itself.

    async def _answer(self, line: bytes) -> bytes | None:
        if len(line) > self._limit:
            if not self.session.signed_in:
                return refusal(f"A line may have {self._limit:,} bytes before AUTH. Send AUTH KEY first.")
            return refusal(f"A line may have {self._limit:,} bytes. Send less, or raise TREADLE_MAX_PAYLOAD.")
        try:
            command = line.decode("utf-8-sig").strip()
        except UnicodeError:
            return refusal("This line is not UTF-8. Encode it as that.")
        return await self.session.answer(command) if command else None

    @property
    def _limit(self) -> int:
        return self._max_line if self.session.signed_in else MAX_LINE_WITHOUT_KEY

    async def _lines(self) -> AsyncIterator[bytes]:
        """A line that passes the limit is given at once, as far as it has come, and the rest of it is dropped."""
        line, dropping = bytearray(), False
        while received := await self._reader.read(_READ):
            *endings, beginning = received.split(b"\n")
            for ending in endings:
                if not dropping:
                    yield bytes(line + ending).removesuffix(b"\r")
                line, dropping = bytearray(), False
            if not dropping:
                line += beginning
                if dropping := len(line) > self._limit + len(b"\r"):
                    yield bytes(line)
                    line = bytearray()
        yield bytes(line)

    async def _turn_away(self) -> None:
        self._writer.write(
            b"HTTP/1.1 400 Bad Request\r\nContent-Type: application/json\r\nConnection: close\r\n"
            b"Content-Length: %d\r\n\r\n%s\n" % (len(_NOT_HTTP) + 1, _NOT_HTTP)
        )
        self._writer.write_eof()
        async with asyncio.timeout(PARTING_SECONDS):  # Closing with bytes unread would reset it, and lose the reply.
            while await self._reader.read(_READ):
                pass
