"""Enqueueing for coroutines: whatever gathers during one commit goes into the next."""

import threading
from collections import defaultdict, deque
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from treadle._model.records import NewJob
from treadle._store.protocol import BATCH, Store
from treadle.errors import StoreUnavailable

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Future

IDLE_SECONDS = 5.0

Request = tuple[NewJob, "Future[str]"]
Answer = tuple["Future[str]", str | Exception]


class Batcher:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._requests: deque[Request] = deque()
        self._arrival = threading.Condition()
        self._serving = False

    def submit(self, job: NewJob, future: "Future[str]") -> None:
        """Set the future to the id of the job that stands for this one."""
        with self._arrival:
            self._requests.append((job, future))
            self._arrival.notify()
            if not self._serving:
                threading.Thread(target=self._serve, name="treadle-batcher", daemon=True).start()
                self._serving = True

    def _serve(self) -> None:
        while True:
            with self._arrival:
                if not self._arrival.wait_for(lambda: self._requests, IDLE_SECONDS):
                    self._serving = False
                    return
            batch = self._take(BATCH)
            try:
                self._insert(batch)
            except StoreUnavailable as error:
                # Those who came meanwhile would otherwise wait out one timeout for each batch ahead of them.
                _answer((future, error) for _, future in batch + self._take(len(self._requests)))

    def _take(self, most: int) -> list[Request]:
        requests = [self._requests.popleft() for _ in range(min(most, len(self._requests)))]
        return [request for request in requests if not request[1].cancelled()]

    def _insert(self, batch: list[Request]) -> None:
        try:
            ids = self._store.insert([job for job, _ in batch]) if batch else []
        except StoreUnavailable:
            raise
        except Exception as error:
            if len(batch) == 1:
                return _answer([(batch[0][1], error)])
            for request in batch:  # One bad job fails alone.
                self._insert([request])
        else:
            _answer(zip((future for _, future in batch), ids, strict=True))


def _answer(answers: Iterable[Answer]) -> None:
    """Each loop is woken once, so that its coroutines come back together and fill the next batch."""
    by_loop: defaultdict[AbstractEventLoop, list[Answer]] = defaultdict(list)
    for answer in answers:
        by_loop[answer[0].get_loop()].append(answer)
    for loop, its_answers in by_loop.items():
        with suppress(RuntimeError):  # It has been closed.
            loop.call_soon_threadsafe(_resolve, its_answers)


def _resolve(answers: list[Answer]) -> None:
    for future, value in answers:
        if future.done():
            continue
        if isinstance(value, Exception):
            future.set_exception(value)
        else:
            future.set_result(value)
