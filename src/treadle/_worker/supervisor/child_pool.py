"""A worker's children: how many there are, and which runs what."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping

from treadle._model.registry import Registry
from treadle._model.rules.history import Outcome
from treadle._store.protocol import BATCH
from treadle._worker.options import WorkerOptions
from treadle._worker.supervisor.assign import Share, deal
from treadle._worker.supervisor.child_handle import Child
from treadle._worker.supervisor.in_flight import Flight
from treadle._worker.supervisor.launchers import Launcher
from treadle._worker.supervisor.outbox import Ledger
from treadle._worker.supervisor.prefetch import HOLD_SECONDS, Lookahead
from treadle._worker.supervisor.solo import SoloQueue, needs_solo_child
from treadle.errors import WorkerError

log = logging.getLogger("treadle.worker")

IDLE_SECONDS = 30.0
START_SECONDS = 1.0  # A job with a slot is handed back if its child has not started it by then.
RESTART_DELAYS = (1.0, 2.0, 4.0, 8.0)  # After children in a row have failed to start. The next ends the worker.


class Crew:
    def __init__(
        self,
        launcher: Launcher,
        options: WorkerOptions,
        registry: Registry,
        ledger: Ledger,
        changed: Callable[[], None],
        failed: Callable[[BaseException], None],
    ) -> None:
        self._launcher, self._options, self._registry, self._ledger = launcher, options, registry, ledger
        self._changed, self._failed = changed, failed
        self.lookahead = Lookahead()
        self._max_shared = min(options.processes, options.concurrency) if launcher.isolates else 1
        self._children: dict[Child, asyncio.Task[None]] = {}
        self._room = options.max_jobs_per_process or math.inf
        self.solo = SoloQueue(self._children.keys(), self._room)
        self._failed_starts = 0
        self._able_at = time.monotonic()
        self._was_ready = self._closing = self._backing_off = False

    @property
    def has_slot(self) -> bool:
        return self._slots() > 0

    @property
    def outage(self) -> float:
        """For how long no child has been able to run anything."""
        if self._closing or self._shared() or not self.idle:
            return 0.0
        return time.monotonic() - self._able_at

    @property
    def booting(self) -> bool:
        return any(child.booting for child in self._children)

    @property
    def idle(self) -> bool:
        return not self.solo.groups and all(child.done for child in self._children)

    def start(self, backlog: int) -> None:
        """Start as many shared children as the backlog can use, so that its first jobs are spread too."""
        for _ in range(max(1, min(backlog, self._max_shared))):
            self._spawn(solo=False)

    def capacity(self) -> tuple[int, int]:
        """How many jobs to claim for free slots, and how many more to hold."""
        slots, shared = self._slots(), self._shared()
        room = sum(child.room for child in shared)
        turning = slots + sum(child.busy - child.tied_up for child in shared)
        prefetch = self.lookahead.depth(turning) - sum(child.queued for child in shared)
        return slots, int(max(0, min(prefetch, room - slots, BATCH - slots)))

    def dispatch(self, flights: list[Flight], parents: Mapping[str, str | None]) -> None:
        """Place newly claimed jobs, and give the slots that are still free to jobs that were held.

        `parents` has the job that enqueued each, whenever the solo children are crowded.
        """
        now, together = time.monotonic(), []
        here = {flight.job.id for flight in self.flights()} if parents else set()
        for flight in flights:
            job = flight.job
            flight.start_by = math.inf if job.expires_at is None else job.expires_at - flight.epoch
            if not self._launcher.isolates or not needs_solo_child(flight):
                flight.start_by = min(flight.start_by, now + (HOLD_SECONDS if flight.held else START_SECONDS))
                together.append(flight)
            elif self._closing:
                self._ledger.release(flight.claim)
            elif not self.solo.join_suspects(flight):
                self._queue_solo(flight, is_awaited=parents.get(job.id) in here)
        self._share_out(together)
        self._tend()

    def flights(self) -> Iterator[Flight]:
        yield from self.solo.flights()
        for child in self._children:
            yield from child.flights.values()

    def revoke(self, lost: Callable[[Flight], bool]) -> None:
        for flight in [*filter(lost, self.solo.flights())]:
            self.solo.remove(flight)
            self._ledger.release(flight.claim)
        for child in self._children:
            for ticket in [ticket for ticket, flight in child.flights.items() if lost(flight)]:
                child.stop(ticket, Outcome.CANCELLED)

    def retire_idle(self) -> None:
        if (keeper := next(iter(self._shared()), None)) or not self.idle:
            self._able_at = time.monotonic()
        for child in self._children:
            idle = not child.flights and not child.booting and time.monotonic() - child.active_at > IDLE_SECONDS
            if idle and child is not keeper:
                child.quit()

    def wind_down(self) -> None:
        """Hand back every job that has not started."""
        self._closing = True
        for flight in self.solo.flights():
            self._ledger.release(flight.claim)
        self.solo.groups.clear()
        for child in self._children:
            child.recall()

    async def dismiss(self) -> None:
        """Interrupt what still runs, and wait until every child has ended."""
        for child in self._children:
            child.quit()
        if self._children:
            await asyncio.wait(self._children.values())

    def _queue_solo(self, flight: Flight, is_awaited: bool) -> None:
        if self.solo.has_process_for(flight, is_awaited):
            self.solo.groups.append([flight])
        elif self.solo.is_crowded:  # What those processes wait for may be behind this job.
            self._ledger.defer(flight)
        else:
            self._ledger.release(flight.claim)

    def _share_out(self, flights: list[Flight]) -> None:
        children = self._shared()
        shares = [Share[Flight](each.busy, each.busy + each.queued, each.room, each.tied_up) for each in children]
        for flight in deal(flights, shares, self._free()):
            self._ledger.release(flight.claim)
        for child, share in zip(children, shares, strict=True):
            if share.dealt or share.slots != child.busy:
                child.assign(share.slots, share.dealt)

    def _tend(self) -> None:
        """Bring the number of children in line with the work."""
        if self._closing:
            return
        for child in self._children:
            if child.solo and child.available and not child.flights and (groups := self.solo.groups):
                if child.room >= len(groups[0]):
                    child.assign(len(groups[0]), groups.popleft())
                else:
                    child.quit()
            elif child.room <= 0 and child.done:
                child.quit()
        if not self._backing_off:
            self._grow()

    def _grow(self) -> None:
        staying = [child for child in self._children if not child.leaving and child.room > 0]
        shared = [child for child in staying if not child.solo]
        crowded = all(child.stalled or child.busy > 1 for child in shared)
        if crowded and len(shared) < self._max_shared:
            self._spawn(solo=False)
        # Starting is CPU-bound, and meanwhile a solo child may come free.
        booting = sum(child.solo and child.booting for child in staying)
        for _ in range(min(len(self.solo.groups), self._options.processes) - booting):
            self._spawn(solo=True)

    def _spawn(self, solo: bool) -> None:
        try:
            child = Child(self._launcher, solo, self._room, self._ledger, self.lookahead, self._heard_from)
        except OSError as error:
            return self._fail(f"No process could be started ({error}). Lower --concurrency, or raise the limits.")
        self._children[child] = asyncio.create_task(self._mind(child))

    async def _mind(self, child: Child) -> None:
        try:
            how = await child.live()
        except Exception as error:
            return self._failed(error)
        finally:
            del self._children[child]
        if child.tasks is None and not self._closing:
            self._back_off(
                child.broken or f"A process {how} while it was starting. Look at the app's imports and hooks."
            )
        self._tend()
        self._changed()

    def _back_off(self, why: str) -> None:
        """An app that has started before may only be missing, for a moment, something that its hooks connect to."""

        def resume() -> None:
            self._backing_off = False
            self._tend()

        if not self._backing_off:  # Children that started together fail together, and count as one.
            if not self._was_ready or self._failed_starts == len(RESTART_DELAYS):
                return self._fail(why)
            asyncio.get_running_loop().call_later(RESTART_DELAYS[self._failed_starts], resume)
            self._backing_off, self._failed_starts = True, self._failed_starts + 1
        log.error("%s", why)

    def _heard_from(self, child: Child) -> None:
        if child.tasks is not None and not child.vetted:
            child.vetted, self._was_ready, self._failed_starts = True, True, 0
            if self._launcher.isolates and (missing := self._registry.tasks.keys() - child.tasks):
                self._fail(f"A new process lacks the task {min(missing)}, so the code has changed. Restart the worker.")
        self._tend()
        self._changed()

    def _fail(self, why: str) -> None:
        self.wind_down()
        self._failed(WorkerError(why))

    def _shared(self) -> list[Child]:
        """The shared children that can be sent jobs."""
        return [] if self._closing else [child for child in self._children if child.available and not child.solo]

    def _slots(self) -> int:
        # What a job needs is known only once it is claimed, so a worker that runs some alone expects more of them.
        solo_room = BATCH if (spare := self.solo.spare) is None else spare
        return int(max(0, min(self._free(), sum(child.room for child in self._shared()), solo_room)))

    def _free(self) -> int:
        queued = sum(map(len, self.solo.groups))
        return self._options.concurrency - sum(child.busy for child in self._children) - queued
