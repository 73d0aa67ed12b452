"""Group commit for coroutines: the writes that arrive during one commit share the next."""

import threading
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from treadle._store.protocol import BATCH
from treadle.errors import StoreUnavailable

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Future

W = TypeVar("W")
R = TypeVar("R")
Answer = tuple["Future[Any]", object]

IDLE_SECONDS = 5.0


class GroupCommit(Generic[W, R]):
    """A thread passes waiting writes to `commit`, which returns a result or an exception for each."""

    def __init__(self, commit: Callable[[list[W]], Sequence[R | Exception]]) -> None:
        self._commit = commit
        self._waiting: OrderedDict[Future[R], tuple[W, int]] = OrderedDict()
        self._arrival = threading.Condition()
        self._serving = False

    def submit(self, future: "Future[R]", write: W, jobs: int = 1) -> None:
        """Resolve the future once the write has committed. One commit takes at most `BATCH` jobs."""
        with self._arrival:
            self._waiting[future] = write, jobs
            self._arrival.notify()
            if not self._serving:
                threading.Thread(target=self._serve, name="treadle-group-commit", daemon=True).start()
                self._serving = True

    def withdraw(self, future: "Future[R]", error: Exception) -> None:
        """Fail the future and drop its write, unless its commit has begun."""
        with self._arrival:
            if self._waiting.pop(future, None):
                _answer([(future, error)])

    def _serve(self) -> None:
        while True:
            with self._arrival:
                if not self._arrival.wait_for(lambda: self._waiting, IDLE_SECONDS):
                    self._serving = False
                    return
                batch = self._take()
            try:
                self._write(batch)
            except StoreUnavailable as error:
                # The writes that came meanwhile fail too. They would otherwise wait out a timeout for each batch.
                with self._arrival:
                    later, self._waiting = self._waiting, OrderedDict()
                _answer((future, error) for future in (*batch, *later))

    def _take(self) -> dict["Future[R]", W]:
        batch, total = {}, 0
        for future, (write, jobs) in self._waiting.items():
            if (total := total + jobs) > BATCH:
                break
            batch[future] = write
        for future in batch:
            del self._waiting[future]
        return {future: write for future, write in batch.items() if not future.cancelled()}

    def _write(self, batch: dict["Future[R]", W]) -> None:
        try:
            results = self._commit([*batch.values()]) if batch else []
        except StoreUnavailable:
            raise
        except Exception as error:
            if len(batch) == 1:
                return _answer((future, error) for future in batch)
            for future, write in batch.items():  # Each is tried alone, so that one bad job does not fail the others.
                self._write({future: write})
        else:
            _answer(zip(batch, results, strict=True))


def _answer(answers: Iterable[Answer]) -> None:
    """Each event loop is woken once, so that its coroutines come back together and fill the next batch."""
    by_loop: defaultdict[AbstractEventLoop, list[Answer]] = defaultdict(list)
    for answer in answers:
        by_loop[answer[0].get_loop()].append(answer)
    for loop, its_answers in by_loop.items():
        with suppress(RuntimeError):  # The loop has been closed, so nobody is left to tell.
            loop.call_soon_threadsafe(_resolve, its_answers)


def _resolve(answers: list[Answer]) -> None:
    for future, value in answers:
        if future.done():
            continue
        if isinstance(value, Exception):
            future.set_exception(value)
        else:
            future.set_result(value)
