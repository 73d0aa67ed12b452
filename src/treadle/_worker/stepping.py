"""A worker without threads or timers, for tests: it makes one attempt when it is asked, by the real rules."""

import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from treadle._base.durations import MAX_SECONDS
from treadle._client.client import Client
from treadle._client.connection import store_of
from treadle._model.records import ClaimRequest, Exchanged
from treadle._model.rules.history import next_number
from treadle._worker.child.attempt import Attempt, capture_logs
from treadle._worker.messages import Finished, Report
from treadle._worker.options import WorkerOptions
from treadle._worker.supervisor.identity import Identity
from treadle._worker.supervisor.in_flight import Flight
from treadle._worker.supervisor.outbox import Ledger
from treadle._worker.supervisor.ticks import Scheduler


class Stepper:
    """`meanwhile` is called when a task waits for another job, which nothing else would run."""

    def __init__(self, client: Client, meanwhile: Callable[[], object]) -> None:
        self.client, self.meanwhile = client, meanwhile
        self._store = store_of(client)
        self._me = Identity(client, WorkerOptions(concurrency=1))
        self._scheduler = Scheduler(self._store, lateness=math.inf)
        self.ledger = Ledger(self._me.id, counted=lambda job, attempt: None, changed=lambda: None)
        capture_logs()

    def keep_up(self) -> None:
        self._store.heartbeat(self._me.profile(), MAX_SECONDS)
        while self._store.sweep(self.client.settings.retention):
            pass

    def fire_schedules(self) -> None:
        now = self._store.now()
        while self._scheduler.fire(self.client.registry.schedules, now) <= 0:
            pass

    def claim(self) -> "Step | None":
        while True:
            token, tasks = os.urandom(8).hex(), self.client.registry.tasks
            answer = self.report(self._me.request(token, tasks, 1, 0, frozenset()))
            self.ledger.key(answer.unkeyed, token, tasks)
            self.ledger.expire(answer.expired, token, tasks)
            for job in answer.jobs:
                epoch = answer.now - time.monotonic()
                return Step(self, Flight(job, tasks[job.task], next_number(job.history), token, epoch, held=False))
            if not self.ledger and (answer.next_due is None or answer.next_due > answer.now):
                return None

    def report(self, request: ClaimRequest | None = None) -> Exchanged:
        exchange = self.ledger.draft()
        exchange.request = request
        self.ledger.confirm(exchange, answer := self._store.exchange(exchange))
        return answer


class Step(Attempt):
    is_drained = True

    def __init__(self, stepper: Stepper, flight: Flight) -> None:
        super().__init__(flight.assignment(0), stepper.client, self, lend=lambda change: None, pid=os.getpid())
        self.task, self._stepper, self._flight, self._began = flight.task, stepper, flight, time.monotonic()

    def send(self, report: Report) -> None:
        assert isinstance(report, Finished)
        self._stepper.ledger.settle(self._flight, report.started, report.ended, report.ending)
        self._stepper.report()
        if (report.ending.cause or "").startswith(f"{KeyboardInterrupt.__name__} "):
            raise KeyboardInterrupt  # An attempt catches everything, and this one is for the test run.

    def send_throttled(self, news: Callable[[], Report]) -> None:
        """The latest progress and the log come with the ending."""

    @contextmanager
    def lend_slot(self) -> Iterator[None]:
        self._note(lent=True)
        try:
            self._stepper.meanwhile()
            yield
        finally:
            self._note(lent=False)

    def _note(self, lent: bool) -> None:
        self._flight.lent = lent
        self._stepper.ledger.note(self._flight, self._began)
