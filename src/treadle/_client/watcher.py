"""Waiting for jobs to end: one thread and one listener, however many callers wait."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager, suppress

from treadle._model.records import FINAL, Topic
from treadle._store.protocol import BATCH, Listener, Store
from treadle.errors import StoreUnavailable

IDLE_SECONDS = 5.0
REST = 0.002  # Between looks, so that a busy queue's wake-ups do not keep this process busy too.
LOOK_SECONDS = 1.0  # A look that takes longer is waiting for a store that is away.


class Watcher:
    def __init__(self, store: Store, poll_interval: float) -> None:
        self._store, self._poll_interval = store, poll_interval
        self._waiting: dict[Future[None], str | None] = {}
        self._lock = threading.Lock()
        self._serving = False
        self._looking = threading.Lock()  # Held while the store is in use for a caller, who may have left since.

    @contextmanager
    def watching(self, job_id: str | None) -> Iterator[Future[None]]:
        """A future that is done once the job is final or gone or, for None, once any job may be.

        Read the job after entering, not to miss its end.
        """
        future: Future[None] = Future()
        future.set_running_or_notify_cancel()
        with self._lock:
            self._waiting[future] = job_id
            if not self._serving:
                threading.Thread(target=self._serve, name="treadle-watcher", daemon=True).start()
                self._serving = True
        try:
            yield future
        finally:
            with self._lock:
                self._waiting.pop(future, None)

    @contextmanager
    def between_looks(self) -> Iterator[None]:
        with ExitStack() as stack:
            if self._looking.acquire(timeout=LOOK_SECONDS):
                stack.callback(self._looking.release)
            yield

    def abandon(self, error: Exception) -> None:
        with self._lock:
            waiting, self._waiting = self._waiting, {}
        for future in waiting:
            future.set_exception(error)

    def _serve(self) -> None:
        try:
            with ExitStack() as stack:
                self._watch(stack)
        except Exception as error:
            with self._lock:
                waiting, self._waiting, self._serving = self._waiting, {}, False
            for future in waiting:
                future.set_exception(error)

    def _watch(self, stack: ExitStack) -> None:
        needed_at = time.monotonic()
        listener: Listener | None = None
        while True:
            with self._looking:
                with self._lock:
                    if self._waiting:
                        needed_at = time.monotonic()
                    elif not listener or time.monotonic() - needed_at > IDLE_SECONDS:
                        self._serving = False
                        return
                with suppress(StoreUnavailable):
                    listener = listener or stack.enter_context(closing(self._store.listen({Topic.RESULTS})))
                with self._lock:  # Only now, or a job could end between this list and the listening.
                    waiting = list(self._waiting.items())
                with suppress(StoreUnavailable):  # The jobs are safe, and each caller has its own timeout.
                    for start in range(0, len(waiting), BATCH):
                        self._look(waiting[start : start + BATCH])
            time.sleep(REST)
            (listener.wait if listener else time.sleep)(min(self._poll_interval, IDLE_SECONDS))

    def _look(self, waiting: list[tuple[Future[None], str | None]]) -> None:
        states = self._store.states([job_id for _, job_id in waiting if job_id])
        with self._lock:
            for future, job_id in waiting:
                if (not job_id or job_id not in states or states[job_id] in FINAL) and future in self._waiting:
                    del self._waiting[future]
                    future.set_result(None)
