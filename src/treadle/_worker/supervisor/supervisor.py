"""The supervisor: it owns the lease and the conversation with the store, and runs no task code.

All its state lives on one event loop. The store is called on one thread, and listened to on another.
"""

import asyncio
import logging
import math
import os
import threading
import time
from collections.abc import Callable, Coroutine
from contextlib import closing, suppress
from typing import Any

from treadle._base.threads import post, wait
from treadle._client.client import Client
from treadle._client.connection import store_of
from treadle._model.records import Exchange, Exchanged, State, Topic
from treadle._model.rules.history import next_number
from treadle._store.protocol import Listener
from treadle._worker.log_queue import LogQueue
from treadle._worker.options import WorkerOptions
from treadle._worker.supervisor.child_pool import Crew
from treadle._worker.supervisor.identity import Identity
from treadle._worker.supervisor.in_flight import Flight
from treadle._worker.supervisor.launchers import Launcher
from treadle._worker.supervisor.maintenance import Upkeep
from treadle._worker.supervisor.metrics import Meter
from treadle._worker.supervisor.outbox import Ledger
from treadle._worker.supervisor.probation import Probation
from treadle._worker.supervisor.rescue import Rescuer
from treadle._worker.supervisor.schedules import Timekeeper
from treadle._worker.supervisor.store_caller import RETRY_SECONDS, Contact
from treadle.errors import StoreUnavailable, WorkerError

log = logging.getLogger("treadle.worker")

LAST_WORDS_SECONDS = 3.0  # How long a stopping worker waits for the store after its grace and its children.


class Supervisor:
    def __init__(self, client: Client, options: WorkerOptions, launcher: Launcher, log_queue: LogQueue) -> None:
        self._log_queue = log_queue
        self._me = Identity(client, options)
        self._options, self._registry, self._settings = options, client.registry, client.settings
        self._loop = asyncio.get_running_loop()
        self._store = store_of(client)
        rescuer = Rescuer(self._store, self._settings.lease_timeout)
        self._contact = Contact(self._store.location, on_failure=rescuer.note_failure)
        self._upkeep = Upkeep(self._store, self._settings, rescuer)
        self._timekeeper = Timekeeper(self._store, self._contact, self._registry, self._settings)
        self._meter = Meter(self._me.id, self._store, self._contact)
        self._stirred = asyncio.Event()  # Something has happened that may call for an exchange.
        self._progressed = asyncio.Event()  # The same, for `run`.
        self._ledger = Ledger(self._me.id, self._meter.count, self._stirred.set)
        self._crew = Crew(launcher, options, self._registry, self._ledger, self._stir, self._fail)
        self._probation = Probation(self._ledger, self._crew.flights, self._stir)
        self._may_have_jobs = True
        self._audit_due = False
        self._ask_at = 0.0
        self._stop_by: float | None = None
        self._failure: BaseException | None = None
        self._loops: list[asyncio.Task[None]] = []
        self._ended = threading.Event()

    @property
    def trouble(self) -> str | None:
        """What keeps this worker from making progress, if anything."""
        if self._contact.silence > self._settings.lease_timeout:
            return f"The store has not answered for {self._contact.silence:.0f} s."
        return "No process has been able to take jobs." if self._crew.outage > self._settings.lease_timeout else None

    async def run(self, started: Callable[[], object] = lambda: None) -> None:
        """Work until `stop`, or in a burst until nothing is left. Raises what kept it from starting or going on."""
        self._loop.set_exception_handler(lambda _, context: self._fail(context.get("exception") or context["message"]))
        self._registry.on_change.append(self._app_changed)
        starting = self._keep(self._start(started))  # Beside this, so that a slow store cannot delay a signal.
        try:
            await self._until(lambda: self._stopping)
            starting.cancel()
            if self._loops:
                await self._leave()
        finally:
            self._registry.on_change.remove(self._app_changed)
            self._ended.set()
            self._contact.close()
            for task in self._loops:
                task.cancel()
        if self._failure:
            raise self._failure

    def stop(self) -> None:
        """Stop claiming, and give running jobs their grace. A second call ends the grace."""
        if not self._stopping and not self._crew.idle:
            # A warning, so that a script with no logging set up does not seem to hang.
            log.warning("Stopping. Running jobs have %g s to finish; Ctrl-C ends that.", self._options.grace)
        self._stop_by = time.monotonic() + (0 if self._stopping else self._options.grace)
        self._crew.wind_down()
        self._timekeeper.stop()
        self._stir()

    @property
    def _stopping(self) -> bool:
        return self._stop_by is not None

    async def _start(self, started: Callable[[], object]) -> None:
        await self._join()
        self._loops += [self._keep(self._renew()), self._keep(self._meter.run())]
        if not self._options.burst:
            self._loops.append(self._keep(self._timekeeper.run()))
        await self._until(lambda: not self._crew.booting)
        if not self._stopping:
            self._loops.append(self._keep(self._converse()))
            started()

    async def _join(self) -> None:
        await self._contact.call(self._upkeep.beat, self._me.profile())
        listener = await self._contact.call(self._store.listen, {Topic.JOBS, Topic.REVOCATIONS, Topic.SCHEDULES})
        threading.Thread(target=self._listen, args=(listener,), name="treadle-listener", daemon=True).start()
        await self._timekeeper.catch_up()
        counts = [each for each in await self._contact.call(self._store.counts) if self._me.serves(each.queue)]
        self._crew.start(sum(each.jobs for each in counts if each.state is State.PENDING))
        self._me.introduce(self._store.location)

    async def _leave(self) -> None:
        await self._until(lambda: self._crew.idle, lambda: self._stop_by or 0)
        await self._crew.dismiss()
        last_chance = time.monotonic() + LAST_WORDS_SECONDS

        def deadline() -> float:
            broken = any(task.done() and task.exception() for task in self._loops)
            return last_chance if broken else max(last_chance, self._stop_by or 0)

        # An exchange that is under way may yet bring jobs to hand back.
        await self._until(lambda: not self._ledger and not self._contact.busy, deadline)
        for task in self._loops:
            task.cancel()
        if self._ledger:
            self._fail("The store was away, so some outcomes were not stored. Those jobs will run again.")
            return
        with suppress(StoreUnavailable, TimeoutError):  # The lease also ends by itself.
            async with asyncio.timeout(LAST_WORDS_SECONDS):
                await self._meter.flush()
                await self._contact.call(self._store.sign_off, self._me.id)
        log.info("Worker %s has stopped", self._me.id)

    async def _renew(self) -> None:
        while True:
            try:
                await self._beat()
                more = not self._stopping and await self._contact.routine(self._upkeep.chores)
            except StoreUnavailable:
                await asyncio.sleep(RETRY_SECONDS)
                continue
            self._hear({Topic.REVOCATIONS})
            self._crew.retire_idle()
            await asyncio.sleep(0 if more else self._upkeep.pause())

    async def _beat(self) -> None:
        if await self._contact.routine(self._upkeep.beat, self._me.profile()):
            self._hear({Topic.JOBS})

    async def _converse(self) -> None:
        while True:
            self._stirred.clear()
            try:
                if self._audit_due:
                    await self._audit()
                if self._ledger or time.monotonic() >= self._ask_at or self._has_use_for_jobs():
                    await self._exchange()
                    await self._log_queue.catch_up()
                elif self._options.burst and self._is_spent() and await self._nothing_is_left():
                    self.stop()
                else:
                    self._progressed.set()
                    await wait(self._stirred, self._ask_at)
            except StoreUnavailable:
                self._audit_due, self._ask_at = True, 0.0
                await asyncio.sleep(RETRY_SECONDS)

    def _has_use_for_jobs(self) -> bool:
        return self._may_have_jobs and self._crew.has_slot and not self._probation.stops_claims

    async def _exchange(self) -> None:
        exchange, (slots, prefetch) = self._ledger.draft(), self._crew.capacity()
        token, tasks = os.urandom(8).hex(), self._registry.tasks
        if slots + prefetch and not self._probation.stops_claims:
            exchange.request = self._me.request(token, tasks, slots, prefetch, self._crew.lookahead.quick)
            self._may_have_jobs = False  # Now, so that a wake-up during the call is not lost.
        asked_at = time.monotonic()
        answer, parents = await self._contact.routine(self._ask, exchange, self._crew.solo.is_crowded)
        now = time.monotonic()
        if now - asked_at > self._settings.lease_timeout:  # Another worker may have rescued these jobs, and run them.
            answer.jobs, self._audit_due, self._may_have_jobs = [], True, True
        epoch = answer.now - now
        self._may_have_jobs |= len(answer.jobs) >= slots
        next_due = math.inf if answer.next_due is None else answer.next_due - answer.now
        self._ask_at = now + min(next_due, self._settings.poll_interval)
        flights = [
            Flight(job, tasks[job.task], next_number(job.history), token, epoch, held=place >= slots)
            for place, job in enumerate(answer.jobs)
        ]
        self._crew.dispatch(self._probation.admit(flights), parents)
        self._ledger.confirm(exchange, answer)
        self._ledger.key(answer.unkeyed, token, tasks)
        self._ledger.expire(answer.expired, token, tasks)

    def _ask(self, exchange: Exchange, with_parents: bool) -> tuple[Exchanged, dict[str, str | None]]:
        """This runs on the store's thread. A claim does not carry each job's parent, which is seldom needed."""
        answer = self._store.exchange(exchange)
        jobs = self._store.get([job.id for job in answer.jobs]) if with_parents and answer.jobs else []
        return answer, {job.id: job.parent_id for job in jobs}

    async def _audit(self) -> None:
        """Compare what the store and this worker think it has. No exchange is under way, so both stand still."""
        self._audit_due = False
        claims = await self._contact.routine(self._store.claims, self._me.id)
        revoked = {(claim.id, claim.token): claim.revoked for claim in claims}
        for flight in self._crew.flights():
            if flight.claim not in revoked and flight.started and not flight.stopping:
                log.warning("%s %s was deleted or given to another worker. Stopping it", flight.job.task, flight.job.id)
        self._crew.revoke(lambda flight: revoked.get(flight.claim, True))
        known = {*self._ledger.claims(), *(flight.claim for flight in self._crew.flights())}
        for claim in revoked.keys() - known:  # The reply that carried it was lost, or came too late.
            self._ledger.release(claim)

    def _is_spent(self) -> bool:
        return self._crew.idle and not (self._stopping or self._may_have_jobs or self._ledger.awaits_deferred)

    async def _nothing_is_left(self) -> bool:
        """Others' claims count too: if their worker is dead, it falls to this one to run them."""
        if any(self._me.serves(claim.queue) for claim in await self._contact.routine(self._store.claims)):
            await wait(self._stirred, min(self._ask_at, time.monotonic() + RETRY_SECONDS))
            return False
        await self._beat()  # To a worker whose lease has lapsed, every queue looks empty.
        await self._exchange()  # For what was handed back just before that look.
        return self._is_spent() and not self._ledger and self._ask_at > time.monotonic()

    def _listen(self, listener: Listener) -> None:
        try:
            with closing(listener):
                while not self._ended.is_set():
                    if topics := listener.wait(0.5):
                        post(self._loop, self._hear, topics)
        except Exception as error:
            post(self._loop, self._fail, error)

    def _hear(self, topics: set[Topic]) -> None:
        self._may_have_jobs |= Topic.JOBS in topics
        self._audit_due |= Topic.REVOCATIONS in topics
        if Topic.SCHEDULES in topics:
            self._timekeeper.stir()
        self._stirred.set()

    def _app_changed(self) -> None:
        post(self._loop, self._hear, {Topic.JOBS, Topic.SCHEDULES})

    def _stir(self) -> None:
        self._stirred.set()
        self._progressed.set()

    def _fail(self, failure: BaseException | str) -> None:
        self._failure = self._failure or (WorkerError(failure) if isinstance(failure, str) else failure)
        if not self._stopping:
            self.stop()

    def _keep(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        """Run something in the background. If it raises, the worker ends."""

        def ended(task: "asyncio.Task[None]") -> None:
            if not task.cancelled() and (error := task.exception()):
                self._fail(error)

        task = asyncio.create_task(work)
        task.add_done_callback(ended)
        return task

    async def _until(self, condition: Callable[[], bool], deadline: Callable[[], float] = lambda: math.inf) -> None:
        while not condition() and time.monotonic() < deadline():
            self._progressed.clear()
            await wait(self._progressed, min(deadline(), time.monotonic() + (0.05 if self._stopping else math.inf)))
