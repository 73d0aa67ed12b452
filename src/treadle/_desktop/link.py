"""The client on a thread of its own, so that the window never waits for the network."""

import threading
from collections.abc import Callable
from contextlib import closing, suppress
from queue import Empty, SimpleQueue
from typing import Any

from PySide6.QtCore import QObject, Qt, Signal, Slot

from treadle.errors import TreadleError
from treadle.server.line.client import LineClient

Then = Callable[[Any], None]


class Link(QObject):
    """A command that gets no reply is given one with an `error`, as if the server had refused it."""

    reachable = Signal(bool)
    _answered = Signal(object)

    def __init__(self, client: LineClient) -> None:
        super().__init__()
        self._client = client
        self._commands: SimpleQueue[tuple[str, Then] | None] = SimpleQueue()
        self._answered.connect(self._deliver, Qt.ConnectionType.QueuedConnection)
        self._closed = False
        threading.Thread(target=self._serve, name="treadle-link", daemon=True).start()

    def ask(self, command: str, then: Then) -> None:
        """`then` is called with the reply, on the window's thread."""
        self._commands.put((command, then))

    def hang_up(self) -> None:
        """Give up on every command so far. The next connects afresh."""
        self._drop_unsent("The connection was closed.")
        self._client.interrupt()

    def close(self) -> None:
        self._closed = True
        self.hang_up()
        self._commands.put(None)

    def _serve(self) -> None:
        with closing(self._client):
            while asked := self._commands.get():
                command, then = asked
                try:
                    self._answered.emit((then, self._client.ask(command), True))
                except TreadleError as error:
                    self._drop_unsent(str(error))
                    self._answered.emit((then, {"error": str(error)}, False))
                if self._closed:
                    return

    def _drop_unsent(self, reason: str) -> None:
        """A click must not take effect long afterwards, least of all one that sends SHUTDOWN."""
        with suppress(Empty):
            while asked := self._commands.get_nowait():
                self._answered.emit((asked[1], {"error": f"Not sent. {reason}"}, False))

    @Slot(object)
    def _deliver(self, answer: tuple[Then, Any, bool]) -> None:
        then, reply, reached = answer
        if not self._closed:
            self.reachable.emit(reached)
            then(reply)


def refusal(reply: Any) -> str | None:
    """Why a command was not carried out, in whichever way its verb says so."""
    if isinstance(reply, list):
        return None
    if reply.get("status") == "already_running":
        return "It has started or ended."
    reason: str | None = reply.get("message" if reply.get("status") == "error" else "error")
    return reason
