"""Wake-ups by LISTEN, on a connection of their own."""

import os
import threading
import time
from collections.abc import Collection
from contextlib import closing

from treadle._model.records import Topic
from treadle._store.postgres.connection import Connection
from treadle._store.postgres.database import Database
from treadle._store.postgres.errors import Fault
from treadle._store.protocol import Listener
from treadle.errors import StoreError

PING_INTERVAL = 5.0
RECONNECT_INTERVAL = 0.25
ECHO_SECONDS = 0.3
DEAF_SECONDS = 60.0


def hears(db: Database, connection: Connection, deadline: float) -> bool:
    """Whether notifications reach this connection. Behind a pooler in transaction mode they do not.

    There a LISTEN would also stay on a server connection that others use. So it is tried on a channel that is quiet.
    """
    if connection.is_direct(deadline):
        return True
    channel = f"{db.namespace}.echo"
    connection.run([(f'LISTEN "{channel}"'.encode(), ())], deadline)
    connection.notifications(0)  # Others' echoes come in while a pooler has this connection linked to the server.
    db.borrow(lambda other, deadline: other.run([(f'NOTIFY "{channel}"'.encode(), ())], deadline))
    return channel in connection.notifications(ECHO_SECONDS)


class Notifications:
    """A `Listener`. It pings its connection, and after any gap reports all its topics."""

    def __init__(self, db: Database, topics: Collection[Topic]) -> None:
        self._db = db
        self._channels = {f"{db.namespace}.{topic}": topic for topic in topics}
        self._connection: Connection | None = None
        self._pid = os.getpid()
        self._due = 0.0  # When to ping, or without a connection when to try for one.
        self._connect()

    def wait(self, timeout: float) -> set[Topic]:
        deadline = time.monotonic() + timeout
        self._disown_inherited()
        while True:
            if time.monotonic() >= self._due and self._tend():
                return set(self._channels.values())
            if topics := self._hear(max(0, min(deadline, self._due) - time.monotonic())):
                return topics
            if time.monotonic() >= deadline:
                return set()

    def close(self) -> None:
        self._disown_inherited()
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def _hear(self, timeout: float) -> set[Topic]:
        if not self._connection:
            time.sleep(timeout)
            return set()
        try:
            return {self._channels[name] for name in self._connection.notifications(timeout) & self._channels.keys()}
        except Fault:
            self._rest(0)
            return set()

    def _tend(self) -> bool:
        """Ping or connect. True if the connection is new."""
        if not self._connection:
            return self._connect()
        try:
            self._connection.run([(b"", ())], time.monotonic() + min(PING_INTERVAL, self._db.url.timeout))
            self._due = time.monotonic() + min(PING_INTERVAL, self._db.url.timeout)
        except Fault:
            self._rest(0)
        return False

    def _connect(self) -> bool:
        deadline = time.monotonic() + self._db.url.timeout
        try:
            self._connection = Connection(self._db.url, deadline)
            if hears(self._db, self._connection, deadline):
                self._connection.run([(f'LISTEN "{name}"'.encode(), ()) for name in self._channels], deadline)
                self._due = time.monotonic() + min(PING_INTERVAL, self._db.url.timeout)
                return True
            self._rest(DEAF_SECONDS)
        except (Fault, StoreError):
            self._rest(RECONNECT_INTERVAL)
        return False

    def _rest(self, seconds: float) -> None:
        self.close()
        self._due = time.monotonic() + seconds

    def _disown_inherited(self) -> None:
        if self._pid != os.getpid():
            self._pid, self._connection, self._due = os.getpid(), None, 0.0


class Merged:
    """A `Listener` that hears what any of several hears. Each has a thread, so a silent one delays no other."""

    def __init__(self, *listeners: Listener) -> None:
        self._heard: set[Topic] = set()
        self._changed = threading.Condition()
        self._closed = False
        for listener in listeners:
            threading.Thread(target=self._relay, args=(listener,), name="treadle-relay", daemon=True).start()

    def wait(self, timeout: float) -> set[Topic]:
        with self._changed:
            self._changed.wait_for(lambda: self._heard, timeout)
            heard, self._heard = self._heard, set()
        return heard

    def close(self) -> None:
        self._closed = True

    def _relay(self, listener: Listener) -> None:
        with closing(listener):
            while not self._closed:
                if topics := listener.wait(0.5):
                    with self._changed:
                        self._heard |= topics
                        self._changed.notify()
