"""A supervisor's calls to its store, and whether they are being answered."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

from treadle._worker.threads import CallThread
from treadle.errors import StoreUnavailable

log = logging.getLogger("treadle.worker")

R = TypeVar("R")
Args = TypeVarTuple("Args")

REMIND_SECONDS = 60.0


class Contact:
    def __init__(self, location: str) -> None:
        self._location = location
        self._thread = CallThread("treadle-store")
        self._calls = 0
        self._answered_at = time.monotonic()
        self._warned_at: float | None = None
        self._joined = False

    @property
    def busy(self) -> bool:
        return self._calls > 0

    @property
    def silence(self) -> float:
        return time.monotonic() - self._answered_at

    async def call(self, function: Callable[[*Args], R], *args: *Args) -> R:
        self._calls += 1
        try:
            return await self._thread.call(function, *args)
        except StoreUnavailable as error:
            if self._joined and time.monotonic() - (self._warned_at or -REMIND_SECONDS) >= REMIND_SECONDS:
                self._warned_at = time.monotonic()
                log.warning("%s Jobs keep running, and their outcomes are kept until it is back.", error)
            raise
        finally:
            self._calls -= 1

    async def write(self, function: Callable[[*Args], R], *args: *Args) -> R:
        """A call whose success shows that the store is back. A full or locked one can still be read."""
        answer = await self.call(function, *args)
        if self._warned_at is not None:
            log.warning("The store at %s is back after %.0f s", self._location, self.silence)
        self._answered_at, self._warned_at, self._joined = time.monotonic(), None, True
        return answer

    def close(self) -> None:
        self._thread.close()
