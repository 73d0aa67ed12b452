"""A future whose cancellation wakes `wait` and `as_completed` at once."""

from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


class PromptFuture(Future[T]):
    """With a plain future they go on waiting until its executor reaches it, which a long backlog can delay."""

    def cancel(self) -> bool:
        if not super().cancel():
            return False
        # Notifying twice raises an error. `setdefault` is atomic, so of several threads that cancel only one does it.
        if vars(self).setdefault("_first_cancel", token := object()) is token:
            self.set_running_or_notify_cancel()
        return True
