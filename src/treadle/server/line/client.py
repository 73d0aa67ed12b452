"""The client that the shell and the desktop dashboard share."""

import json
import socket
from contextlib import suppress
from io import BufferedReader
from typing import Any

from treadle.errors import TreadleError

CONNECT_TIMEOUT = 5.0
REPLY_TIMEOUT = 60.0


class Unreachable(TreadleError):
    """The command was not sent."""


class Unanswered(TreadleError):
    """The command was sent, and may have been carried out."""


class KeyRefused(TreadleError):
    pass


class LineClient:
    """Blocking, and for one thread. It connects and signs in again whenever it must, but never repeats a command."""

    def __init__(self, host: str, port: int, key: str | None = None) -> None:
        self.address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        self._target, self._key = (host, port), key
        self._connection: tuple[socket.socket, BufferedReader] | None = None

    def connect(self) -> None:
        """Connect and sign in, unless the connection is still open."""
        if self._connection and _is_still_open(self._connection[0]):
            return
        self.close()
        try:
            connection = socket.create_connection(self._target, CONNECT_TIMEOUT)
        except OSError as error:
            raise Unreachable(
                f"No server answers at {self.address} ({error.strerror or error}). "
                "Start one with `treadle demo` or `treadle serve APP --line-port PORT`, or check --host and --port."
            ) from None
        self._connection = connection, connection.makefile("rb")
        if self._key and (reply := self._exchange(f"AUTH {self._key}")) != {"status": "ok"}:
            self.close()
            raise KeyRefused(f"{self.address} refused the key. {reply.get('error', '')}".strip())

    def ask(self, command: str) -> Any:
        """Send one line, which must not be blank, and return the reply."""
        self.connect()
        reply = self._exchange(command)
        verb, *key = command.split(None, 1)
        if verb.upper() == "AUTH":
            self._key = key[0] if key and reply == {"status": "ok"} else None
        return reply

    def interrupt(self) -> None:
        """From another thread, end the wait for a reply."""
        if current := self._connection:
            with suppress(OSError):
                current[0].shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        for each in self._connection or ():
            each.close()
        self._connection = None

    def _exchange(self, command: str) -> Any:
        assert self._connection
        connection, replies = self._connection
        try:
            connection.settimeout(REPLY_TIMEOUT)
            connection.sendall(command.encode(errors="surrogateescape") + b"\n")
            if not (line := replies.readline()).endswith(b"\n"):
                raise ConnectionError("it closed the connection")
            reply = json.loads(line)
            if not isinstance(reply, dict | list):
                raise ValueError(reply)
            return reply
        except BaseException as error:
            self.close()  # After Ctrl-C too, or the late reply would be taken for the next command's.
            if isinstance(error, OSError):
                raise Unanswered(f"{self.address} did not reply ({error.strerror or error}).") from None
            if isinstance(error, ValueError):
                raise Unanswered(f"{self.address} does not speak the line protocol. Check --port.") from None
            raise


def _is_still_open(connection: socket.socket) -> bool:
    """The server sends nothing unasked until it closes the connection, so any input means that it has closed."""
    connection.setblocking(False)
    try:
        connection.recv(1, socket.MSG_PEEK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
