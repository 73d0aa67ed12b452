"""A stretch of a pipeline that one thread runs, and the context managers that it has entered."""

import threading
import time
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    ExitStack,
    _GeneratorContextManagerBase,
    contextmanager,
)
from typing import TYPE_CHECKING, Any

from treadle._base.contexts import context_copier
from treadle._local.exits import GRACE
from treadle._local.loops import Portal
from treadle._local.pipeline.report import failure, log
from treadle._local.pipeline.stages import function_of, opener

if TYPE_CHECKING:
    from treadle._local.pipeline.run import Run

_END = object()


class Stopped(BaseException):
    """Unwinds a thread of a run that has stopped. The run has the reason."""


class Segment:
    """A context manager is entered and exited on the thread that uses it, as a `sqlite3` connection must be."""

    def __init__(self, run: "Run") -> None:
        self.run = run
        self.portal = Portal(run.loop)
        self.thread: threading.Thread | None = None
        self.leaving = False
        self.generators = ExitStack()
        self._exits: list[tuple[str, Callable[..., object]]] = []
        run.on_stop(self.portal.interrupt)

    def start(self, work: Callable[[], object], name: str) -> None:
        context = context_copier(self.run.context)()
        thread = threading.Thread(target=context.run, args=(work,), name=name, daemon=True)
        self.thread = thread
        thread.start()

    def enter(self, stage: str, given: Any) -> Any:
        """What entering gives, if `given` is a context manager."""
        with self.blaming(stage):
            given = opener(given)() if isinstance(given, _GeneratorContextManagerBase) else given
            if isinstance(given, AbstractAsyncContextManager):
                entered = self.portal.wait(given.__aenter__())
                self._exits.append((stage, lambda *why: self.portal.wait(given.__aexit__(*why), shielded=True)))
                return entered
            if isinstance(given, AbstractContextManager):
                entered = given.__enter__()
                self._exits.append((stage, given.__exit__))
                return entered
        return None

    def function(self, stage: str, given: Any) -> Any:
        with self.blaming(stage):
            return function_of(given, self.enter(stage, given))

    def iterate(self, items: Any) -> Iterator[Any]:
        if isinstance(items, AsyncIterable) and not hasattr(items, "__iter__"):
            return self._await_each(aiter(items))
        iterator: Iterator[Any] = iter(items)
        return iterator

    @contextmanager
    def blaming(self, stage: str) -> Iterator[None]:
        """For an error that belongs to no item, and so cannot be skipped."""
        try:
            yield
        except Exception as error:
            self.run.stop(failure(stage, error))
            raise Stopped from None

    def leave(self) -> None:
        """Exit the context managers, last first. They see the run's error, and cannot swallow it."""
        self.leaving = True
        while self._exits:
            stage, leave = self._exits.pop()
            error = self.run.error
            try:
                leave(*((type(error), error, error.__traceback__) if error else (None, None, None)))
            except BaseException as raised:
                if not self.run.stop(failure(stage, raised) if isinstance(raised, Exception) else raised):
                    log.warning("Stage %r also failed to exit.", stage, exc_info=raised)
        self.portal.close()

    def join(self, leave: Callable[[], None]) -> None:
        """Wait for the thread. If it is stuck in a user's function after a stop, `leave` in its stead.

        That may free it, as closing a socket does. It may also block, as closing a file that is being read does.
        """
        if self.thread is None:
            return
        while self.thread.is_alive() and (self.leaving or time.monotonic() < self.run.deadline):
            self.thread.join(0.05)
        if self.thread.is_alive():
            deputy = threading.Thread(target=leave, name="treadle-closer", daemon=True)
            deputy.start()
            deputy.join(GRACE / 2)
            self.thread.join(GRACE / 10)
        if self.thread.is_alive():
            log.warning("Stopped waiting for a source or stage that blocks, since a thread cannot be interrupted.")

    def _await_each(self, items: AsyncIterator[Any]) -> Iterator[Any]:
        try:
            while (item := self.portal.wait(anext(items, _END))) is not _END:
                yield item
        finally:
            if close := getattr(items, "aclose", None):
                self.portal.wait(close(), shielded=True)
