"""Bringing the outcomes of an executor's jobs to their futures, many with each read."""

import logging
import threading
import time
from collections.abc import Iterable
from concurrent.futures import InvalidStateError
from contextlib import closing, suppress
from typing import Protocol

from treadle._client.client import Client
from treadle._client.connection import connect, store_of
from treadle._client.describe import batches, surroundings
from treadle._model.records import FINAL, JobRecord, State, Topic
from treadle._model.rules.waiting import is_waiting
from treadle._store.protocol import Listener
from treadle.errors import StoreUnavailable

TICK = 0.05
PATIENCE = 3.0  # Seconds before it asks whether a job can run at all. A worker may be starting.

log = logging.getLogger("treadle.executor")


class Awaiting(Protocol):
    def _conclude(self, record: JobRecord | None) -> None: ...

    def set_exception(self, exception: BaseException) -> None: ...


class Collector:
    def __init__(self, client: Client) -> None:
        self.client = client
        self._pending: dict[str, list[Awaiting]] = {}  # Calls of a `unique` task may share a job.
        self._unseen: list[str] = []
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._collecting = False
        self._obstacle: str | None = None

    def add(self, futures: Iterable[tuple[str, Awaiting]]) -> None:
        connect(self.client).executors_watchers.add(self)
        with self._lock:
            for job_id, future in futures:
                self._pending.setdefault(job_id, []).append(future)
                self._unseen.append(job_id)
            if not self._collecting:
                self._thread = threading.Thread(target=self._collect, name="treadle-executor", daemon=True)
                self._thread.start()
                self._collecting = True

    def cancel(self, states: frozenset[State], ids: list[str] | None = None) -> None:
        """Cancel those of the jobs, or of all that it waits for, that are in one of the states."""
        with self._lock:
            ids = list(self._pending) if ids is None else ids
        for batch in batches(ids):
            store_of(self.client).cancel(batch, states)
        self.look(ids)

    def look(self, ids: list[str]) -> None:
        for batch in batches(ids):
            store = store_of(self.client)
            states = store.states(batch)
            ended = [job_id for job_id in batch if job_id not in states or states[job_id] in FINAL]
            records = {record.id: record for record in store.get(ended)} if ended else {}
            for job_id in ended:
                if (record := records.get(job_id)) is None or record.state in FINAL:
                    with self._lock:
                        futures = self._pending.pop(job_id, [])
                    for future in futures:
                        future._conclude(record)

    def join(self) -> None:
        if self._thread:
            self._thread.join()

    def abandon(self, error: Exception) -> None:
        with self._lock:
            pending, self._pending = self._pending, {}
        _fail(pending.values(), error)
        self.join()

    def _collect(self) -> None:
        try:
            with closing(store_of(self.client).listen({Topic.RESULTS})) as listener:
                self._watch(listener)
        except Exception as error:
            with self._lock:
                pending, self._pending, self._collecting = self._pending, {}, False
            _fail(pending.values(), error)

    def _watch(self, listener: Listener) -> None:
        """A new job is looked at once unasked, since it may have ended before it was on the list."""
        polled = asked = time.monotonic()
        while True:
            rung = listener.wait(TICK)
            began = time.monotonic()
            with self._lock:
                if not self._pending:
                    self._collecting = False
                    return
                ids, self._unseen, oldest = self._unseen, [], next(iter(self._pending))
                if rung or began - polled > self.client.settings.poll_interval:
                    ids, polled = list(self._pending), began
            with suppress(StoreUnavailable):  # The jobs are safe, and the next poll finds them.
                self.look(ids)
                if began - asked > PATIENCE:
                    asked = began
                    self._warn_if_stuck(oldest)
            time.sleep(min(time.monotonic() - began, 1))  # So that a long list does not keep the store busy.

    def _warn_if_stuck(self, job_id: str) -> None:
        for job in filter(is_waiting, store_of(self.client).get([job_id])):
            obstacle = surroundings(store_of(self.client)).obstacle(job.queue, job.task)
            if obstacle and obstacle != self._obstacle:
                log.warning("Jobs of %s are waiting: %s.", job.task, obstacle)
            self._obstacle = obstacle


def _fail(pending: Iterable[list[Awaiting]], error: Exception) -> None:
    for futures in pending:
        for future in futures:
            with suppress(InvalidStateError):  # Its caller has cancelled it meanwhile.
                future.set_exception(error)
