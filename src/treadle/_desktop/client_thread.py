"""The client on a thread of its own, so that the window never waits for the network."""

import threading
from collections.abc import Callable
from contextlib import closing, suppress
from queue import Empty, SimpleQueue
from typing import Any

from PySide6.QtCore import QObject, Qt, Signal, Slot

from treadle.errors import TreadleError
from treadle.server.line.client import LineClient

OnReply = Callable[[Any], None]


class ClientThread(QObject):
    """If a command gets no reply, its callback is given one with an `error`, as if the server had refused it."""

    reachable = Signal(bool)
    _answered = Signal(object)

    def __init__(self, client: LineClient) -> None:
        super().__init__()
        self._client = client
        self._commands: SimpleQueue[tuple[str, OnReply] | None] = SimpleQueue()
        self._answered.connect(self._deliver, Qt.ConnectionType.QueuedConnection)
        self._closed = False
        threading.Thread(target=self._send_commands, name="treadle-client", daemon=True).start()

    def ask(self, command: str, on_reply: OnReply) -> None:
        """`on_reply` is called with the reply, on the window's thread."""
        self._commands.put((command, on_reply))

    def abort(self) -> None:
        """Give up on every command so far. The next connects afresh."""
        self._drop_unsent("The connection was closed.")
        self._client.interrupt()

    def close(self) -> None:
        self._closed = True
        self.abort()
        self._commands.put(None)

    def _send_commands(self) -> None:
        with closing(self._client):
            while queued := self._commands.get():
                command, on_reply = queued
                try:
                    self._answered.emit((on_reply, self._client.ask(command), True))
                except TreadleError as error:
                    self._drop_unsent(str(error))
                    self._answered.emit((on_reply, {"error": str(error)}, False))
                if self._closed:
                    return

    def _drop_unsent(self, reason: str) -> None:
        """Fail the queued commands. Otherwise a click, even on Shut down, could take effect long afterwards."""
        with suppress(Empty):
            while queued := self._commands.get_nowait():
                self._answered.emit((queued[1], {"error": f"Not sent. {reason}"}, False))

    @Slot(object)
    def _deliver(self, answer: tuple[OnReply, Any, bool]) -> None:
        on_reply, reply, reached = answer
        if not self._closed:
            self.reachable.emit(reached)
            on_reply(reply)


def refusal(reply: Any) -> str | None:
    """Return why a command was not carried out, or None if it was. The verbs report that in different fields."""
    if isinstance(reply, list):
        return None
    if reply.get("status") == "already_running":
        return "It has started or ended."
    reason: str | None = reply.get("message" if reply.get("status") == "error" else "error")
    return reason
