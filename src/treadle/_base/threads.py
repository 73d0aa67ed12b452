"""Blocking calls, kept off the supervisor's event loop so that none can delay a timeout or a signal."""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar, TypeVarTuple

R = TypeVar("R")
Args = TypeVarTuple("Args")


class CallThread:
    """Makes calls one at a time. Unlike an executor's, its thread cannot keep the process from exiting."""

    def __init__(self, name: str) -> None:
        self._calls: SimpleQueue[tuple[asyncio.Future[Any], Callable[..., Any], tuple[Any, ...]] | None] = SimpleQueue()
        threading.Thread(target=self._serve, name=name, daemon=True).start()

    def call(self, function: Callable[[*Args], R], *args: *Args) -> "asyncio.Future[R]":
        future = asyncio.get_running_loop().create_future()
        self._calls.put((future, function, args))
        return future

    def close(self) -> None:
        self._calls.put(None)

    def _serve(self) -> None:
        while call := self._calls.get():
            future, function, args = call
            try:
                answer = future.set_result, function(*args)
            except BaseException as error:
                answer = future.set_exception, error
            post(future.get_loop(), _answer, future, *answer)


def post(loop: asyncio.AbstractEventLoop, callback: Callable[[*Args], object], *args: *Args) -> None:
    """Call back on a loop from another thread, unless the loop has ended."""
    with suppress(RuntimeError):
        loop.call_soon_threadsafe(callback, *args)


async def wait(event: asyncio.Event, deadline: float) -> None:
    """Wait until the event is set. At `deadline`, by `time.monotonic`, this sets it."""
    timer = asyncio.get_running_loop().call_later(min(deadline - time.monotonic(), 86_400), event.set)
    try:
        await event.wait()
    finally:
        timer.cancel()


def _answer(future: "asyncio.Future[Any]", resolve: Callable[[Any], None], value: object) -> None:
    if not future.cancelled():
        resolve(value)
