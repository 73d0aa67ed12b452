"""A future that is cheap to make, and whose cancellation is heard at once."""

from _thread import RLock
from concurrent.futures import Future
from concurrent.futures._base import CANCELLED, PENDING
from threading import Condition
from typing import Any, TypeVar

T = TypeVar("T")


class _Condition(RLock):  # type: ignore[misc]
    """A `Condition` that is its own lock. The usual one is nine objects, and half of what a no-op job costs."""

    __slots__ = ("_waiters",)
    wait, notify, notify_all = Condition.wait, Condition.notify, Condition.notify_all


class PromptFuture(Future[T]):
    """`wait` and `as_completed` hear that a plain future is cancelled only once its executor gets round to it."""

    def __init__(self) -> None:
        condition: Any = _Condition()
        condition._waiters = []
        self._condition, self._state = condition, PENDING
        self._result = self._exception = None
        self._waiters = []
        self._done_callbacks: list[object] = []

    def cancel(self) -> bool:
        if not super().cancel():
            return False
        with self._condition:
            if self._state == CANCELLED:
                self.set_running_or_notify_cancel()
        return True
