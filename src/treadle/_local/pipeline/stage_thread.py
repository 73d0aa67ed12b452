"""One thread of a run, which runs a chain of inline stages, and the context managers that it has entered."""

import threading
import time
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, ExitStack, contextmanager
from typing import Any

from treadle._base.contexts import context_copier
from treadle._local import forks
from treadle._local.exits import POLL_INTERVAL, STOP_TIMEOUT
from treadle._local.functions import is_generator_manager, manager_factory
from treadle._local.loops import BlockingAwaiter
from treadle._local.pipeline.report import log, stage_error
from treadle._local.pipeline.stages import function_of
from treadle._local.pipeline.state import RunState, Stopped

Chain = Callable[["StageThread"], Iterator[Any]]
"""Builds some stages on the thread that is to run them, and returns the items of the last."""

_END = object()


class StageThread:
    """A context manager is entered and exited on the thread that uses it, as a `sqlite3` connection must be."""

    def __init__(self, run: RunState) -> None:
        self.run = run
        self.awaiter = BlockingAwaiter(run.loop)
        self.thread: threading.Thread | None = None  # It stays None if the stages run on the caller's thread.
        self.exiting = False
        self.generators = ExitStack()
        self._exits: list[tuple[str, Callable[..., object]]] = []
        run.on_stop(self.awaiter.interrupt)

    def start(self, work: Callable[[], object], name: str) -> None:
        context = context_copier(self.run.context)()
        self.thread = threading.Thread(target=context.run, args=(work,), name=name, daemon=True)
        self.thread.start()

    @contextmanager
    def running(self, chain: Chain) -> Iterator[Iterator[Any]]:
        """Give the chain's items. An error is not raised, but stops the run, and does so before generators close."""
        items: Iterator[Any] = iter(())
        with self.stop_on_error(), self.generators, self.stop_on_error():
            with self.stop_on_error():
                items = chain(self)
            yield items

    @contextmanager
    def stop_on_error(self) -> Iterator[None]:
        try:
            yield
        except Stopped:
            pass
        except GeneratorExit as error:  # The caller left its `for` loop, and is not told of a later item's failure.
            self.run.stop(error)
            raise
        except BaseException as error:
            forks.exit_if_forked(self.run.process, error)
            self.run.stop(error)

    def enter(self, stage: str, given: Any) -> Any:
        """If `given` is a context manager, enter it and return what that gives."""
        with self.as_stage_error(stage):
            given = manager_factory(given)() if is_generator_manager(given) else given
            if isinstance(given, AbstractAsyncContextManager):
                entered = self.awaiter.wait(given.__aenter__())
                self._exits.append((stage, lambda *why: self.awaiter.wait(given.__aexit__(*why), shielded=True)))
                return entered
            if isinstance(given, AbstractContextManager):
                entered = given.__enter__()
                self._exits.append((stage, given.__exit__))
                return entered
        return None

    def function(self, stage: str, given: Any) -> Any:
        with self.as_stage_error(stage):
            return function_of(given, self.enter(stage, given))

    def iterate(self, items: Any) -> Iterator[Any]:
        if isinstance(items, AsyncIterable) and not hasattr(items, "__iter__"):
            return self._await_each(aiter(items))
        iterator: Iterator[Any] = iter(items)
        return iterator

    @contextmanager
    def as_stage_error(self, stage: str) -> Iterator[None]:
        """Stop the run for an error in the block, which belongs to the stage but to no item and cannot be skipped."""
        try:
            yield
        except Exception as error:
            self.run.stop(stage_error(stage, error))
            raise Stopped from None

    def exit_managers(self) -> None:
        """Exit the context managers, last first. They see the run's error, and cannot swallow it."""
        self.exiting = True
        while self._exits:
            stage, exit_manager = self._exits.pop()
            error = self.run.error
            try:
                exit_manager(*((type(error), error, error.__traceback__) if error else (None, None, None)))
            except BaseException as raised:
                if not self.run.stop(stage_error(stage, raised) if isinstance(raised, Exception) else raised):
                    log.warning("Stage %r also failed to exit.", stage, exc_info=raised)
        self.awaiter.close()

    def join(self, clean_up: Callable[[], None]) -> None:
        """Wait for the thread. If it is stuck in a user's function after a stop, call `clean_up` from another.

        That may free it, as closing a socket does. It may also block, as closing a file that is being read does.
        """
        if self.thread is None:
            return
        while self.thread.is_alive() and (self.exiting or time.monotonic() < self.run.deadline):
            self.thread.join(POLL_INTERVAL)
        if self.thread.is_alive():
            closer = threading.Thread(target=clean_up, name="treadle-closer", daemon=True)
            closer.start()
            closer.join(STOP_TIMEOUT / 2)
            self.thread.join(STOP_TIMEOUT / 10)
        if self.thread.is_alive():
            log.warning("Stopped waiting for a source or stage that blocks, since a thread cannot be interrupted.")

    def _await_each(self, items: AsyncIterator[Any]) -> Iterator[Any]:
        try:
            while (item := self.awaiter.wait(anext(items, _END))) is not _END:
                yield item
        finally:
            if close := getattr(items, "aclose", None):
                self.awaiter.wait(close(), shielded=True)
