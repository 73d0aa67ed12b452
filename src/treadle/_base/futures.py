"""A future whose cancellation wakes `wait` and `as_completed` at once."""

import threading
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


class PromptFuture(Future[T]):
    """With a plain future they go on waiting until its executor reaches it, which a long backlog can delay."""

    def __init__(self) -> None:
        super().__init__()
        self._first_cancel = threading.Lock()  # Taken by the first `cancel` to succeed, and never released.

    def cancel(self) -> bool:
        if not super().cancel():
            return False
        if self._first_cancel.acquire(blocking=False):
            self.set_running_or_notify_cancel()  # It raises if it is called twice.
        return True
