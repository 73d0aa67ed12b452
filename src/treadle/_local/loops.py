"""Event loops, as threads use them."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from contextvars import Context
from typing import Any, TypeVar

from treadle._base.event_loop import running_loop
from treadle._local import forks
from treadle._local.exits import GRACE

T = TypeVar("T")


class Loop:
    """The caller's event loop if it lends one, or else one on a thread that starts at first use."""

    def __init__(self, lent: asyncio.AbstractEventLoop | None = None) -> None:
        self.lent = lent
        self._own: asyncio.AbstractEventLoop | None = None
        self._thread: threading.Thread | None = None
        self._closing: Future[None] = Future()
        self._lock = threading.RLock()

    @property
    def is_current(self) -> bool:
        """Whether blocking this thread would block the loop."""
        return (loop := running_loop()) is not None and loop in (self.lent, self._own)

    def call_soon(self, callback: Callable[[], object], context: Context | None = None) -> None:
        self._get().call_soon_threadsafe(callback, context=context)

    def submit(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(coroutine, self._get())

    def close(self) -> None:
        with self._lock:
            if not self._closing.done():
                self._closing.set_result(None)

    def join(self) -> None:
        self.close()
        if self._thread:
            self._thread.join(GRACE)

    def _get(self) -> asyncio.AbstractEventLoop:
        if self.lent:
            return self.lent
        with self._lock:
            if self._own is None:
                self._own = asyncio.new_event_loop()
                self._thread = threading.Thread(target=self._run, name="treadle-loop", daemon=True)
                self._thread.start()
            return self._own

    def _run(self) -> None:
        async def stay() -> None:
            await asyncio.wrap_future(self._closing)

        with asyncio.Runner(loop_factory=self._get) as runner:
            runner.run(stay())


class Portal:
    """Lets a thread await things in turn, all in one task, as timeouts and task groups in a generator require."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._requests: asyncio.Queue[tuple[Awaitable[Any], bool, Future[Any]] | None] = asyncio.Queue()
        self._served: Future[None] | None = None
        self._exposed: asyncio.Task[Any] | None = None
        self._interrupted = False

    def wait(self, awaitable: Awaitable[T], *, shielded: bool = False) -> T:
        """Raises `concurrent.futures.CancelledError` after `interrupt`, unless `shielded`."""
        reply: Future[T] = Future()
        self._served = self._served or self._loop.submit(self._serve())
        self._loop.call_soon(lambda: self._requests.put_nowait((awaitable, shielded, reply)))
        try:
            return reply.result()
        finally:
            if not reply.done():  # Ctrl-C. The clean-up that follows would wait behind this.
                self.interrupt()

    def interrupt(self) -> None:
        self._interrupted = True
        if self._served and not self._served.done():
            self._loop.call_soon(lambda: self._exposed and self._exposed.cancel())

    def close(self) -> None:
        if served := self._served:
            self._loop.call_soon(lambda: self._requests.put_nowait(None))
            with suppress(TimeoutError, CancelledError):
                served.result(GRACE)
            self._served = None

    async def _serve(self) -> None:
        while True:
            # A loop that ends cancels all its tasks. This one stays, for the context managers that have yet to exit.
            with suppress(asyncio.CancelledError):
                if not (request := await self._requests.get()):
                    return
                await self._answer(*request)

    async def _answer(self, awaitable: Awaitable[Any], shielded: bool, reply: Future[Any]) -> None:
        if self._interrupted and not shielded:
            getattr(awaitable, "close", lambda: None)()
            return reply.set_exception(CancelledError())
        self._exposed = None if shielded else asyncio.current_task()
        try:
            reply.set_result(await forks.in_this_process(awaitable))
        except asyncio.CancelledError:
            reply.set_exception(CancelledError())
        except BaseException as error:
            reply.set_exception(error)
        self._exposed = None


async def see_through(work: Callable[[], object], hurry: Callable[[], object] = lambda: None) -> None:
    """Await blocking clean-up on a thread. Cancellation calls `hurry`, and takes effect once the work has ended."""
    loop = asyncio.get_running_loop()
    ended = asyncio.Event()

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
            hurry()
    thread.join()
    if cancellation:
        raise cancellation
