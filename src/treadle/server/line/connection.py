"""One client's connection: answering its lines, in their order."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, suppress

from treadle.errors import StoreError
from treadle.server.budget import SMALL, OverBudget, slices
from treadle.server.line.lines import READ_SIZE, Lines
from treadle.server.line.session import Reply, Session, refusal

WRITE_TIMEOUT = 30.0
LINGER_TIMEOUT = 1.0
# Any web page can make a browser post to this port, with commands in the body. A request line or a Host header comes
# before that body even if the request line is too long to be read whole, and a TLS handshake can carry chosen bytes.
_WEB = re.compile(rb"[A-Z-]+ \S+ HTTP/\d|(?i:host):|\x16\x03")
_READ_COMMAND = re.compile(rb"(?i)\s*(LIST|STAT)")
_NOT_HTTP = refusal("This port speaks the line protocol, not HTTP. Use `treadle shell`, or the server's --port.")


class Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, session: Session) -> None:
        self._reader, self._writer, self.session = reader, writer, session
        self._answering = self._closing = False
        self._lines = Lines(reader, session)

    async def serve(self, on_reply: Callable[[], None]) -> None:
        try:
            # OSError includes the timeouts. A StoreError here comes from the middle of a long list.
            with suppress(OSError, StoreError):
                async with aclosing(self._lines.read()) as lines:
                    await self._answer_lines(lines, on_reply)
                self._writer.close()
                await asyncio.wait_for(self._writer.wait_closed(), WRITE_TIMEOUT)
        finally:
            self._writer.transport.abort()

    def close(self, reason: str | None = None) -> None:
        """Close the connection, but not between a command and its reply."""
        self._closing = True
        if not self._answering:
            if reason and not self._writer.is_closing() and not self._writer.transport.get_write_buffer_size():
                with suppress(RuntimeError):  # Our half of it may be closed already.
                    self._writer.write(refusal(reason) + b"\n")
            self._writer.close()

    async def _answer_lines(self, lines: AsyncIterator[bytes | str], on_reply: Callable[[], None]) -> None:
        async for line in lines:
            if self._closing:
                return
            if isinstance(line, bytes) and _WEB.match(line):
                return await self._refuse_http()
            if isinstance(line, bytes) and self._writer.is_closing() and _READ_COMMAND.match(line):
                continue  # The client has left. Its changes are still made, but nobody would read this answer.
            self._answering = True
            reply = refusal(line) if isinstance(line, str) else await self._answer(line)
            if reply and not self._writer.is_closing():
                on_reply()
                with suppress(ConnectionError):  # The commands that have been read are still carried out.
                    await self._send(reply)
            self._answering = False
            del line, reply  # Either may be megabytes, and the connection may now be idle for days.
            if self._closing:
                return
            await asyncio.sleep(0)  # A flood of lines that need no store would otherwise keep the loop to itself.

    async def _answer(self, line: bytes) -> Reply | None:
        if len(line) > self._lines.limit:
            if not self.session.caller:
                return refusal(f"A line may have {self._lines.limit:,} bytes before AUTH. Send AUTH KEY first.")
            return refusal(f"A line may have {self._lines.limit:,} bytes. Send less, or raise TREADLE_MAX_PAYLOAD.")
        try:
            command = line.decode("utf-8-sig").strip()
        except UnicodeError:
            return refusal("This line is not UTF-8. Encode it as that.")
        return await self.session.answer(command) if command else None

    async def _send(self, reply: Reply) -> None:
        if isinstance(reply, bytes) and len(reply) <= SMALL:
            self._answering = False  # One write sends all of it, so from here on the connection may be closed.
            return await self._write(reply + b"\n")
        try:
            first = reply if isinstance(reply, bytes) else await anext(reply)
            await self._write_large(first, force=False)
        except OverBudget as error:  # Only commands that read have large replies, so nothing has been changed.
            return await self._write(refusal(str(error)) + b"\n")
        if not isinstance(reply, bytes):
            async for part in reply:
                await self._write_large(part, force=True)
        await self._write(b"\n")

    async def _write_large(self, text: bytes, force: bool) -> None:
        """Count the text against the tenant's budget until the client has read it."""
        assert self.session.caller
        with self.session.service.budget.reserving(self.session.caller) as take:
            take(len(text), force)
            for piece in slices(text):
                await self._write(piece)

    async def _write(self, text: bytes) -> None:
        if self._writer.is_closing():
            raise ConnectionResetError
        self._writer.write(text)
        async with asyncio.timeout(WRITE_TIMEOUT):
            await self._writer.drain()

    async def _refuse_http(self) -> None:
        self._writer.write(
            b"HTTP/1.1 400 Bad Request\r\nContent-Type: application/json\r\nConnection: close\r\n"
            b"Content-Length: %d\r\n\r\n%s\n" % (len(_NOT_HTTP) + 1, _NOT_HTTP)
        )
        self._writer.write_eof()
        async with asyncio.timeout(LINGER_TIMEOUT):  # Closing with bytes unread would reset it, and lose the reply.
            while await self._reader.read(READ_SIZE):
                pass
