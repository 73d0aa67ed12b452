"""One read of the store for everyone who asks the same at about the same time."""

import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any, TypeVar

R = TypeVar("R")

FRESH_SECONDS = 1.0


class SharedReads:
    def __init__(self) -> None:
        self._reads: dict[Hashable, tuple[float, Future[Any]]] = {}  # They are in the order that they began.
        self._lock = threading.Lock()

    def join(self, question: Hashable, start: Callable[[], Future[R]]) -> Future[R]:
        """Return a recent read that answers the question, or start one. A read that is under way counts as recent."""
        now = time.monotonic()
        with self._lock:
            began, read = self._reads.get(question, (0.0, None))
            if read is None or (read.done() and (now - began > FRESH_SECONDS or read.cancelled() or read.exception())):
                self._reads.pop(question, None)
                self._drop_stale(now)
                read = start()
                self._reads[question] = now, read
            return read

    def forget(self) -> None:
        with self._lock:
            self._reads.clear()

    def _drop_stale(self, now: float) -> None:
        while self._reads and now - self._reads[oldest := next(iter(self._reads))][0] > FRESH_SECONDS:
            del self._reads[oldest]
