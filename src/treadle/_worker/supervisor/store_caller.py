"""A supervisor's calls to its store, and whether they are being answered."""

import logging
import math
import time
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

from treadle._base.threads import CallThread
from treadle.errors import StoreUnavailable

log = logging.getLogger("treadle.worker")

R = TypeVar("R")
Args = TypeVarTuple("Args")

RETRY_INTERVAL = 0.25
WARNING_INTERVAL = 60.0


class StoreCaller:
    """An outage lasts until every kind of call that failed has worked again.

    A locked store can still be read, and a full one may take a heartbeat while it refuses every outcome.
    """

    def __init__(self, location: str, on_failure: Callable[[], None]) -> None:
        self._location, self._on_failure = location, on_failure
        self._thread = CallThread("treadle-store")
        self._calls = 0
        self._unanswered_since: dict[object, float] = {}
        self._failing: set[object] = set()
        self._warned_at = -math.inf

    @property
    def busy(self) -> bool:
        return self._calls > 0

    @property
    def unanswered_for(self) -> float:
        """The seconds for which the oldest unanswered call has been waiting or failing."""
        now = time.monotonic()
        return now - min(self._unanswered_since.values(), default=now)

    async def call(self, function: Callable[[*Args], R], *args: *Args) -> R:
        self._unanswered_since.setdefault(function, time.monotonic())
        self._calls += 1
        try:
            answer = await self._thread.call(function, *args)
        finally:
            self._calls -= 1
        if self._failing == {function}:
            log.warning("The store at %s is back after %.0f s", self._location, self.unanswered_for)
            self._warned_at = -math.inf
        self._failing.discard(function)
        self._unanswered_since.pop(function, None)
        return answer

    async def call_or_warn(self, function: Callable[[*Args], R], *args: *Args) -> R:
        """Like `call`, and it also logs an outage. It is for calls that their loops repeat until the store is back."""
        try:
            return await self.call(function, *args)
        except StoreUnavailable as error:
            self._failing.add(function)
            self._on_failure()
            if time.monotonic() - self._warned_at >= WARNING_INTERVAL:
                self._warned_at = time.monotonic()
                log.warning("%s Jobs keep running, and their outcomes are kept until it is back.", error)
            raise

    def close(self) -> None:
        self._thread.close()
