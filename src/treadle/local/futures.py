"""A future whose cancellation is heard at once."""

from concurrent.futures import Future
from concurrent.futures._base import CANCELLED
from typing import TypeVar

T = TypeVar("T")


class PromptFuture(Future[T]):
    """`wait` and `as_completed` hear that a plain future is cancelled only once its executor gets round to it."""

    def cancel(self) -> bool:
        if not super().cancel():
            return False
        with self._condition:
            if self._state == CANCELLED:
                self.set_running_or_notify_cancel()
        return True
