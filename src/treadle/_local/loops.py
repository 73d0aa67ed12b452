"""Running coroutines from threads, and blocking work from coroutines."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import CancelledError, Future, InvalidStateError
from contextlib import suppress
from contextvars import Context
from typing import Any, TypeVar

from treadle._base.calls import running_loop
from treadle._local import forks
from treadle._local.exits import STOP_TIMEOUT

T = TypeVar("T")


class Loop:
    """The caller's event loop if one is given, or else a loop of its own, on a thread that starts at first use."""

    def __init__(self, external: asyncio.AbstractEventLoop | None = None) -> None:
        self.external = external
        self._own: asyncio.AbstractEventLoop | None = None
        self._thread: threading.Thread | None = None
        self._closing: Future[None] = Future()
        self._lock = threading.RLock()

    @property
    def is_current(self) -> bool:
        """Whether blocking this thread would block the loop."""
        return (loop := running_loop()) is not None and loop in (self.external, self._own)

    def call_soon(self, callback: Callable[[], object], context: Context | None = None) -> None:
        self._get().call_soon_threadsafe(callback, context=context)

    def submit(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(coroutine, self._get())

    def close(self) -> None:
        with suppress(InvalidStateError):  # It is closed already.
            self._closing.set_result(None)

    def join(self) -> None:
        self.close()
        if self._thread:
            self._thread.join(STOP_TIMEOUT)

    def _get(self) -> asyncio.AbstractEventLoop:
        if self.external:
            return self.external
        with self._lock:
            if self._own is None:
                self._own = asyncio.new_event_loop()
                self._thread = threading.Thread(target=self._run, name="treadle-loop", daemon=True)
                self._thread.start()
            return self._own

    def _run(self) -> None:
        async def until_closed() -> None:
            await asyncio.wrap_future(self._closing)

        with asyncio.Runner(loop_factory=self._get) as runner:
            runner.run(until_closed())


class BlockingAwaiter:
    """Lets a thread await one thing after another, all in one task, as a timeout or task group in a generator needs."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._requests: asyncio.Queue[tuple[Awaitable[Any], bool, Future[Any]] | None] = asyncio.Queue()
        self._server: Future[None] | None = None
        self._cancellable: asyncio.Task[Any] | None = None
        self._interrupted = False

    def wait(self, awaitable: Awaitable[T], *, shielded: bool = False) -> T:
        """Return the result. After `interrupt`, raise `concurrent.futures.CancelledError` unless `shielded`."""
        reply: Future[T] = Future()
        self._server = self._server or self._loop.submit(self._serve())
        self._loop.call_soon(lambda: self._requests.put_nowait((awaitable, shielded, reply)))
        try:
            return reply.result()
        finally:
            if not reply.done():  # Ctrl-C ended the wait. The clean-up that follows would queue behind this request.
                self.interrupt()

    def interrupt(self) -> None:
        self._interrupted = True
        if self._server and not self._server.done():
            self._loop.call_soon(lambda: self._cancellable and self._cancellable.cancel())

    def close(self) -> None:
        if server := self._server:
            self._loop.call_soon(lambda: self._requests.put_nowait(None))
            with suppress(TimeoutError, CancelledError):
                server.result(STOP_TIMEOUT)
            self._server = None

    async def _serve(self) -> None:
        while True:
            # A loop that ends cancels all its tasks. This one stays, for the context managers that have yet to exit.
            with suppress(asyncio.CancelledError):
                if not (request := await self._requests.get()):
                    return
                await self._await(*request)

    async def _await(self, awaitable: Awaitable[Any], shielded: bool, reply: Future[Any]) -> None:
        if self._interrupted and not shielded:
            getattr(awaitable, "close", lambda: None)()
            return reply.set_exception(CancelledError())
        self._cancellable = None if shielded else asyncio.current_task()
        try:
            reply.set_result(await forks.await_and_exit_if_forked(awaitable))
        except asyncio.CancelledError:
            reply.set_exception(CancelledError())
        except BaseException as error:
            reply.set_exception(error)
        self._cancellable = None


async def run_to_completion(work: Callable[[], object], on_cancel: Callable[[], object]) -> None:
    """Await blocking clean-up on a thread. A cancellation calls `on_cancel`, and is raised once the work has ended."""
    loop, ended = asyncio.get_running_loop(), asyncio.Event()

    def run() -> None:
        try:
            work()
        finally:
            loop.call_soon_threadsafe(ended.set)

    thread = threading.Thread(target=run, name="treadle-closer", daemon=True)
    thread.start()
    cancellation = None
    while not ended.is_set():
        try:
            await ended.wait()
        except asyncio.CancelledError as error:
            cancellation = error
            on_cancel()
    thread.join()
    if cancellation:
        raise cancellation
