"""Enqueueing for coroutines: whatever gathers during one commit goes into the next."""

import threading
from collections import deque
from concurrent.futures import Future

from treadle._store.protocol import BATCH, Store
from treadle._store.records import NewJob
from treadle.errors import StoreUnavailable

IDLE_SECONDS = 5.0

Request = tuple[NewJob, Future[str]]


class Batcher:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._requests: deque[Request] = deque()
        self._arrival = threading.Condition()
        self._serving = False

    def submit(self, job: NewJob) -> Future[str]:
        future: Future[str] = Future()
        with self._arrival:
            self._requests.append((job, future))
            self._arrival.notify()
            if not self._serving:
                threading.Thread(target=self._serve, name="treadle-batcher", daemon=True).start()
                self._serving = True
        return future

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
                for _, future in batch + self._take(len(self._requests)):
                    if not future.done():
                        future.set_exception(error)

    def _take(self, most: int) -> list[Request]:
        requests = [self._requests.popleft() for _ in range(min(most, len(self._requests)))]
        return [request for request in requests if request[1].set_running_or_notify_cancel()]

    def _insert(self, batch: list[Request]) -> None:
        try:
            ids = self._store.insert([job for job, _ in batch]) if batch else []
        except StoreUnavailable:
            raise
        except Exception as error:
            if len(batch) == 1:
                return batch[0][1].set_exception(error)
            for request in batch:  # One bad job fails alone.
                self._insert([request])
        else:
            for (_, future), job_id in zip(batch, ids, strict=True):
                future.set_result(job_id)
