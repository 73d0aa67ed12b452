"""One child, as its supervisor sees it: the jobs that it was sent, their deadlines, and what its end means for them."""

import asyncio
import logging
import math
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import msgspec

from treadle._base.threads import CallThread
from treadle._model.rules.attempts import AttemptResult, Blame
from treadle._model.rules.history import Outcome
from treadle._worker import messages
from treadle._worker.messages import Deframer, Finished, Order, Report
from treadle._worker.supervisor.in_flight import Flight
from treadle._worker.supervisor.launchers import Launcher
from treadle._worker.supervisor.outbox import Ledger
from treadle._worker.supervisor.prefetch import SLOW, Lookahead

log = logging.getLogger("treadle.worker")

TICK = 0.02  # How often to look for the marks of jobs that have not been seen to start.
STOP_SECONDS = 3.0  # How long a cancelled job has to end, and a child to exit while jobs still run in it.
QUIT_SECONDS = 10.0  # How long an idle child has for its shutdown hooks.


class Child(asyncio.Protocol):
    def __init__(
        self,
        launcher: Launcher,
        solo: bool,
        room: float,
        ledger: Ledger,
        lookahead: Lookahead,
        changed: Callable[["Child"], None],
    ) -> None:
        self.solo = solo
        self.room = room  # How many more jobs it may be sent.
        self.tasks: set[str] | None = None  # Known once it is ready.
        self.broken: str | None = None
        self.vetted = False
        self.leaving = False
        self.stalled = False  # It has let a job with a slot wait, and not spoken since.
        self.active_at = time.monotonic()
        self.flights: dict[int, Flight] = {}
        self._unseen: dict[int, Flight] = {}
        self._slots = self._lent = self._hung = self._tickets = 0
        self._launcher, self._ledger, self._lookahead, self._changed = launcher, ledger, lookahead, changed
        self._loop = asyncio.get_running_loop()
        self._deframer = Deframer[Report](Report)
        self._transport: asyncio.Transport | None = None
        self._closed: asyncio.Future[None] = self._loop.create_future()
        self._ticker: asyncio.TimerHandle | None = None
        self._killed_because: str | None = None
        self._is_retiring = self._culprit_known = False
        self._channel, theirs = socket.socketpair()
        self._host = launcher.launch(theirs)

    @property
    def booting(self) -> bool:
        return self.tasks is None and not self.leaving

    @property
    def available(self) -> bool:
        return self.tasks is not None and not self.leaving and not self.stalled and self.room > 0

    @property
    def done(self) -> bool:
        """Whether it has no job left that is worth waiting for."""
        return len(self.flights) == self._hung

    @property
    def busy(self) -> int:
        """The slots that it may be using. Only `assign` and the end of a loan can raise this."""
        return min(len(self.flights) - self._lent - self._hung, self._slots)

    @property
    def queued(self) -> int:
        """The jobs that wait in it for a slot."""
        return len(self.flights) - self._lent - self._hung - self.busy

    @property
    def tied_up(self) -> int:
        """The slots that are not about to come free. Its oldest jobs are the ones that have them."""
        long_ago, quick = time.monotonic() - SLOW, self._lookahead.quick
        oldest = islice((flight for flight in self.flights.values() if not flight.lent), self.busy)
        return sum(flight.job.task not in quick or (flight.started or math.inf) < long_ago for flight in oldest)

    async def live(self) -> str:
        """Serve the child until it ends, account for the jobs that it leaves, and say how it ended."""
        waiter = CallThread("treadle-child")
        ended = waiter.call(self._host.wait)
        waiter.close()
        self._transport, _ = await self._loop.create_connection(lambda: self, sock=self._channel)
        try:
            signs: list[asyncio.Future[Any]] = [ended, self._closed]
            await asyncio.wait(signs, return_when=asyncio.FIRST_COMPLETED)
            unasked = not self.leaving
            self.kill()
            how = await ended
            # Its last reports can still be read. No more follow, even if a process that it forked holds the channel.
            with suppress(OSError):
                self._channel.shutdown(socket.SHUT_RD)
            await self._closed
        finally:
            self.kill()
            self._transport.abort()
        if self._killed_because:
            how = f"was killed because {self._killed_because}"
        elif unasked and self.tasks is not None and not self.flights:  # Otherwise its jobs' outcomes say so.
            log.warning("An idle process %s", how)
        self._account(how)
        return how

    def assign(self, slots: int, flights: Sequence[Flight]) -> None:
        jobs = []
        for ticket, flight in enumerate(flights, self._tickets + 1):
            self.flights[ticket] = self._unseen[ticket] = flight
            jobs.append(flight.assignment(ticket))
        self._tickets += len(jobs)
        self.room -= len(jobs)
        self._slots = slots
        self._send(messages.Assign(slots, jobs))
        self._tick_soon()

    def stop(self, ticket: int, outcome: Outcome) -> None:
        """End an attempt: by asking, and by force where there is one."""
        flight = self.flights[ticket]
        if flight.stopping:
            return
        flight.stopping = outcome
        self._send(messages.Stop(ticket, outcome))
        if self._has_one_job and not flight.task.is_async:
            self._force(ticket)
        else:
            self._set_timer(flight, STOP_SECONDS, self._force, ticket)

    def recall(self) -> None:
        if self._unseen:
            self._send(messages.Recall())

    def quit(self) -> None:
        if self.leaving:
            return
        if self.booting or (self.solo and any(not flight.task.is_async for flight in self.flights.values())):
            self.kill()
        for flight in self.flights.values():
            flight.stopping = flight.stopping or Outcome.INTERRUPTED
        self.leaving = True
        self._send(messages.Quit())
        deadline = self._loop.call_later(STOP_SECONDS if self.flights else QUIT_SECONDS, self.kill)
        self._closed.add_done_callback(lambda _: deadline.cancel())

    def kill(self, because: str | None = None) -> None:
        self.leaving, self._killed_because = True, self._killed_because or because
        self._host.kill()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self._transport = transport

    def connection_lost(self, exc: Exception | None) -> None:
        if not self._closed.done():
            self._closed.set_result(None)

    def data_received(self, data: bytes) -> None:
        self.stalled, self.active_at = False, time.monotonic()
        try:
            for report in self._deframer.feed(data):
                if type(report) is Finished:
                    self._finish(report.ticket, report.started, report.ended, report.ending)
                else:
                    self._hear(report)
        except msgspec.DecodeError:
            self.kill("a task wrote to a file descriptor that is not its own")
        self._changed(self)

    def _hear(self, report: Report) -> None:
        match report:
            case messages.Ready():
                self.tasks = set(report.tasks)
            case messages.Broken():
                self.broken = report.error
            case messages.Retiring():
                self._retire(report.reason)
            case messages.Skipped():
                self._hand_back(report.ticket)
            case messages.Progressed() if flight := self.flights.get(report.ticket):
                flight.log = report.log
                self._ledger.note(flight, flight.started or time.monotonic(), report.progress)
            case messages.Lent() if (flight := self.flights.get(report.ticket)) and not flight.hung:
                if not report.lent:  # It takes its slot back at once, even if that is one too many for a while.
                    self._slots = self.busy + 1
                self._lent += report.lent - flight.lent
                flight.lent = report.lent
                self._ledger.note(flight, flight.started or time.monotonic())

    def _finish(self, ticket: int, started: float, ended: float, ending: AttemptResult) -> None:
        if (flight := self._land(ticket)) is None:
            return
        if flight.stopping and ending.outcome is flight.stopping:
            ending.error = ending.error or _why_stopped(flight)
            ending.retryable = issubclass(TimeoutError, flight.task.retry_on)
        if ending.blame and ending.outcome is Outcome.FAILED and self._launcher.isolates:
            self._retire(f"job {flight.job.id} ({flight.job.task}) found it out of file descriptors or threads")
            if self._tickets > 1:  # Other jobs may have used them up, so this one spends no retry.
                ending.outcome = Outcome.INTERRUPTED
        if not self.solo:
            self._lookahead.observe(flight.job.task, ended - started)
        self._ledger.settle(flight, started, ended, ending)

    def _hand_back(self, ticket: int) -> None:
        if flight := self._land(ticket):
            self._ledger.release(flight.claim)

    def _land(self, ticket: int) -> Flight | None:
        """Forget a job. None if that has happened, and the child's word about it comes late."""
        if flight := self.flights.pop(ticket, None):
            self._unseen.pop(ticket, None)
            self._lent -= flight.lent
            self._hung -= flight.hung
            if flight.timer:
                flight.timer.cancel()
        return flight

    def _cut_off(self, ticket: int, ending: AttemptResult) -> None:
        flight, now = self.flights[ticket], time.monotonic()
        ending.log = flight.log
        self._finish(ticket, flight.started or now, now, ending)

    @property
    def _has_one_job(self) -> bool:
        return self.solo and len(self.flights) == 1

    def _force(self, ticket: int) -> None:
        flight = self.flights[ticket]
        reason = f"job {flight.job.id} ({flight.job.task}) did not stop when asked"
        if not self._launcher.isolates:
            log.warning("The %s, and under app.worker() cannot be killed. It keeps its slot until it ends", reason)
        elif flight.task.is_async or self._has_one_job:
            # A coroutine cannot stop while another blocks the loop, and may have run out of time for that reason too.
            executing = self._host.marks.executing
            self._culprit_known = self._has_one_job or executing == ticket
            if executing != ticket and (blocker := self.flights.get(executing)):
                reason = f"job {blocker.job.id} ({blocker.job.task}) blocked the event loop"
                for each in self.flights.values():
                    if each is not blocker and each.task.is_async and each.stopping is Outcome.TIMED_OUT:
                        each.stopping = None
            self.kill(reason)
        else:
            # A thread harms no other job, so they may finish. It keeps its claim, and so its place under any limit.
            self._lent -= flight.lent
            self._hung += 1
            flight.lent, flight.hung = False, True
            self._retire(reason)
            self._changed(self)

    def _retire(self, reason: str) -> None:
        if not self._is_retiring and not self.leaving:
            log.warning("A process will be replaced, because %s", reason)
            self._is_retiring, self.room = True, 0
            self.recall()

    def _account(self, how: str) -> None:
        for ticket, flight in list(self.flights.items()):
            if flight.started is None and not self._host.marks.is_marked(ticket):
                self._hand_back(ticket)
        for ticket, blame in self._blame().items():
            if stopping := self.flights[ticket].stopping:
                self._cut_off(ticket, AttemptResult(stopping))
            else:
                self._cut_off(ticket, AttemptResult(Outcome.INTERRUPTED, error=f"its process {how}", blame=blame))

    def _blame(self) -> dict[int, Blame]:
        """How far each of the jobs that were running may have caused the end of the process."""
        if self._culprit_known or self._has_one_job:
            return dict.fromkeys(self.flights, Blame.NONE if self._culprit_known else Blame.SOLE)
        blame = dict.fromkeys(self.flights, Blame.SHARED)
        # A coroutine that is suspended crashes nothing, which leaves the one that had the loop, or else the threads.
        threads = [ticket for ticket, flight in self.flights.items() if not flight.task.is_async]
        active = [executing] if (executing := self._host.marks.executing) in self.flights else threads
        if len(active) == 1 and self.flights[active[0]].job.interruptions:
            blame[active[0]] = Blame.LIKELY
        return blame

    def _tick_soon(self) -> None:
        if self._unseen and not self._ticker:
            self._ticker = self._loop.call_later(TICK, self._tick)

    def _tick(self) -> None:
        self._ticker, now, overdue = None, time.monotonic(), False
        for ticket, flight in list(self._unseen.items()):
            if flight.started is not None:
                if not flight.held:
                    del self._unseen[ticket]
                elif now - flight.started > SLOW:  # Any sooner, and jobs of 50 ms would each cost a third write.
                    self._ledger.note(flight, flight.started)
            elif self._host.marks.is_marked(ticket):
                flight.started = now
                if flight.timeout and not flight.timer:
                    self._set_timer(flight, flight.timeout, self._time_out, ticket)
            elif now > flight.start_by + TICK / 2:
                overdue = True
                self._hand_back(ticket)
        if overdue and sum(bool(each.started) and not each.lent for each in self.flights.values()) < self._slots:
            self.stalled = True
            self._send(messages.Recall())  # So that it speaks as soon as it can, and not only when a job ends.
        self._tick_soon()

    def _time_out(self, ticket: int) -> None:
        self.stop(ticket, Outcome.TIMED_OUT)

    def _set_timer(self, flight: Flight, seconds: float, callback: Callable[[int], None], ticket: int) -> None:
        if flight.timer:
            flight.timer.cancel()
        flight.timer = self._loop.call_later(seconds, callback, ticket)

    def _send(self, order: Order) -> None:
        if self._transport and not self._transport.is_closing():
            self._transport.write(messages.frame([order]))


def _why_stopped(flight: Flight) -> str | None:
    if flight.stopping is Outcome.TIMED_OUT:
        return f"TimeoutError: it ran longer than its timeout of {flight.timeout:g} s"
    return "its worker was stopped" if flight.stopping is Outcome.INTERRUPTED else None
