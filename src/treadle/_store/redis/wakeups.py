"""Redis as the carrier of another store's wake-ups. `Notifier` has each method's contract."""

import atexit
import logging
import os
import threading
from collections.abc import Collection
from queue import SimpleQueue

from treadle._model.records import Finding, Topic
from treadle._model.urls.redis import RedisUrl
from treadle._store.protocol import Listener
from treadle._store.redis.connection import FAILURES, Server
from treadle._store.redis.errors import explain
from treadle._store.redis.notify import Subscriber, channel_prefix

log = logging.getLogger("treadle.store")

PATIENCE = 0.5  # How long `listen` waits for its subscription, and `close` for the last wake-ups to leave.
PAUSE_AFTER_FAILURE = 0.25
_CONSEQUENCE = "Until then workers find new jobs only by polling."


class RedisNotifier:
    def __init__(self, url: str, namespace: str) -> None:
        self._server, self._namespace = Server(RedisUrl.parse("wakeup_url", url)), namespace
        self._ringers: dict[int, _Ringer] = {}  # By process, since a thread does not survive a fork.

    def notify(self, topics: Collection[Topic]) -> None:
        if not (ringer := self._ringers.get(os.getpid())):
            fresh = _Ringer(self._server, self._namespace)
            if (ringer := self._ringers.setdefault(os.getpid(), fresh)) is fresh:
                ringer.start()
                atexit.register(self.close)  # A script may enqueue and exit at once.
        ringer.notify(topics)

    def listen(self, topics: Collection[Topic]) -> Listener:
        subscriber = Subscriber(self._server, self._namespace, topics)
        subscriber.subscribe_soon(PATIENCE)
        return subscriber

    def diagnose(self) -> list[Finding]:
        url, subscriber = self._server.url, Subscriber(self._server, self._namespace, list(Topic))
        try:
            subscriber.subscribe()
            self._server.call("PUBLISH", f"{channel_prefix(self._namespace, url.db)}probe", "")
        except FAILURES as error:
            return [Finding("warning", f"{explain(error, url, self._namespace)} {_CONSEQUENCE}")]
        finally:
            subscriber.close()
        return [Finding("ok", f"Redis at {url.location} carries the wake-ups")]

    def close(self) -> None:
        if ringer := self._ringers.pop(os.getpid(), None):
            atexit.unregister(self.close)
            ringer.stop()
        self._server.close()


class _Ringer:
    """Publishes on a thread of its own, merging what gathers meanwhile."""

    def __init__(self, server: Server, namespace: str) -> None:
        self._server, self._namespace = server, namespace
        self._prefix = channel_prefix(namespace, server.url.db)
        self._waiting: set[Topic] = set()
        self._line: SimpleQueue[Topic | None] = SimpleQueue()
        self._failing = False
        self._stopping, self._done = threading.Event(), threading.Event()

    def start(self) -> None:
        try:
            threading.Thread(target=self._run, name="treadle-ringer", daemon=True).start()
        except RuntimeError:  # The interpreter is shutting down.
            self._done.set()

    def notify(self, topics: Collection[Topic]) -> None:
        for topic in topics:
            if topic not in self._waiting:
                self._waiting.add(topic)
                self._line.put(topic)

    def stop(self) -> None:
        self._stopping.set()
        self._line.put(None)
        self._done.wait(0 if self._failing else PATIENCE)

    def _run(self) -> None:
        while topic := self._line.get():
            self._waiting.discard(topic)  # First, so that a ring from now on gets a message of its own.
            self._publish(topic)
        self._server.close()
        self._done.set()

    def _publish(self, topic: Topic) -> None:
        try:
            self._server.call("PUBLISH", f"{self._prefix}{topic}", "")
            self._failing = False
        except FAILURES as error:
            if not self._failing:
                log.warning("%s %s", explain(error, self._server.url, self._namespace), _CONSEQUENCE)
            self._failing = True
            self._stopping.wait(PAUSE_AFTER_FAILURE)
