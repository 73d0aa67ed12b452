"""Hearing wake-ups through pub/sub."""

import threading
import time
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from treadle._model.records import Topic
from treadle._store.redis.connection import FAILURES, Server

PING_INTERVAL = 2.0
RECONNECT_INTERVAL = 0.25


def channel_prefix(namespace: str, db: int) -> str:
    """Pub/sub ignores the database number, so the name carries it."""
    return f"{{{namespace}}}:wake:{db}:"


class Subscriber:
    """Reads on its caller's thread, and reconnects on another, since `wait` must end on time."""

    def __init__(self, server: Server, namespace: str, topics: Collection[Topic]) -> None:
        prefix = channel_prefix(namespace, server.url.db)
        self._server = server
        self._topics = {f"{prefix}{topic}".encode(): topic for topic in topics}
        self._connection: Any = None
        self._heard_at = 0.0
        self._pinged = self._missed = False
        self._subscribed, self._closed = threading.Event(), threading.Event()

    def subscribe(self) -> None:
        """Raises one of `FAILURES`."""
        connection = self._server.connect()
        try:
            for channel in self._topics:
                connection.send_command("SUBSCRIBE", channel)
                while connection.read_response()[0] != b"subscribe":
                    self._missed = True
        except BaseException:
            connection.disconnect()
            raise
        self._connection, self._heard_at, self._pinged = connection, time.monotonic(), False
        self._subscribed.set()

    def subscribe_soon(self, patience: float = 0.0) -> None:
        """Keep trying in the background. Unless that succeeds within `patience`, its success counts as a wake-up."""
        self._subscribed.clear()
        threading.Thread(target=self._keep_trying, name="treadle-subscriber", daemon=True).start()
        if not patience or not self._subscribed.wait(patience):
            self._missed = True

    def wait(self, timeout: float) -> set[Topic]:
        deadline = time.monotonic() + timeout
        while self._subscribed.wait(max(deadline - time.monotonic(), 0)):
            if self._missed:
                self._missed = False
                return set(self._topics.values())
            try:
                heard = self._read(min(max(deadline - time.monotonic(), 0), PING_INTERVAL / 2))
            except FAILURES:
                self._connection.disconnect()
                self.subscribe_soon()
                continue
            if heard or time.monotonic() >= deadline:
                return heard
        return set()

    def close(self) -> None:
        self._closed.set()
        self._subscribed.clear()
        if self._connection:
            self._connection.disconnect()

    def _read(self, timeout: float) -> set[Topic]:
        heard: set[Topic] = set()
        if not self._connection.can_read(timeout):
            self._check_pulse()
            return heard
        for _ in range(1_000):  # Busy producers could otherwise keep this from ever returning.
            kind, channel, *_ = self._connection.read_response()
            if kind == b"message":
                heard.add(self._topics[channel])
            if not self._connection.can_read(0):
                break
        self._heard_at, self._pinged = time.monotonic(), False
        return heard

    def _check_pulse(self) -> None:
        """A connection that a firewall has dropped is as silent as one with no news."""
        silence = time.monotonic() - self._heard_at
        if self._pinged and silence > self._server.url.timeout / 2:
            raise TimeoutError
        if not self._pinged and silence > PING_INTERVAL:
            self._connection.send_command("PING")
            self._heard_at, self._pinged = time.monotonic(), True

    def _keep_trying(self) -> None:
        while not self._closed.is_set():
            with suppress(*FAILURES):
                self.subscribe()
                break
            self._closed.wait(RECONNECT_INTERVAL)
        if self._closed.is_set():
            self.close()
