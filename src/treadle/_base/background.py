"""A call that goes on while its caller does something else."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

R = TypeVar("R")


def in_background(call: Callable[[], R]) -> Future[R]:
    """Make the call on a new thread. An executor would refuse it once the main thread has ended."""
    future: Future[R] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="treadle-call", daemon=True).start()
    return future
