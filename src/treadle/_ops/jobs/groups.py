"""Following a group's jobs as they end."""

from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from datetime import timedelta
from time import monotonic, sleep

from treadle._client.client import Client
from treadle._client.connection import pinned, store_of
from treadle._model.context import running
from treadle._model.filters import Filter
from treadle._model.records import FINAL
from treadle._ops.jobs import read
from treadle._ops.jobs.enqueue import H, Handle
from treadle._ops.jobs.results import Deadline, slot_lent, timed_out, watching
from treadle._store.protocol import BATCH, batches
from treadle.errors import StoreUnavailable

PAUSE_FACTOR = 3  # A pause lasts this many times as long as the check before it, so a large group spares the store.


class Completions(Iterator[H], AsyncIterator[H]):
    """Gives each job that matches once, as it becomes final. It serves `for` and `async for`."""

    def __init__(self, client: Client, where: Filter, timeout: float | timedelta | None, handle: Handle[H]) -> None:
        self._client, self._where, self._handle = pinned(client), where, handle
        self._deadline = Deadline(timeout, client.is_isolated)
        # A job that follows its own group would wait for itself, so it counts as known already.
        self._known = {attempt.facts.id} if (attempt := running.get()) else set()
        self._unfinished: list[str] = []
        self._ended: deque[str] = deque()
        self._next_check_at = 0.0

    def __next__(self) -> H:
        while not self._ended:
            sleep(self._pause())
            with watching(self._client, None) as any_ended:
                if not self._check():
                    raise StopIteration
                if not self._ended:
                    with slot_lent(), suppress(TimeoutError):
                        any_ended.result(self._deadline.left)
        return self._handle(self._client, self._ended.popleft())

    async def __anext__(self) -> H:
        import asyncio

        while not self._ended:
            await asyncio.sleep(self._pause())
            with watching(self._client, None) as any_ended:
                if not await asyncio.to_thread(self._check):
                    raise StopAsyncIteration
                if not self._ended:
                    with slot_lent(), suppress(TimeoutError):
                        await asyncio.wait_for(asyncio.wrap_future(any_ended), self._deadline.left)
        return self._handle(self._client, self._ended.popleft())

    def _pause(self) -> float:
        return max(0, min(self._next_check_at - monotonic(), 1))

    def _check(self) -> bool:
        """Collect the jobs that have ended. Return False once no job is left to give or to wait for."""
        began = monotonic()
        try:
            self._find_new(everything=False)
            self._collect_ended()
        except StoreUnavailable:
            if not self._unfinished or self._deadline.left == 0:  # A wait that has begun outlasts an outage.
                raise
        # Jobs are listed in the order of their inserts, so one that committed late hides behind known ones. The whole
        # group is therefore listed once more before the iteration may end.
        while not self._unfinished and not self._ended and self._find_new(everything=True):
            self._collect_ended()
        self._next_check_at = monotonic() + PAUSE_FACTOR * (monotonic() - began)
        if self._unfinished and not self._ended and self._deadline.left == 0:
            oldest = read.own_record(self._client, self._unfinished[0])
            raise TimeoutError(
                f"Jobs of group {self._where.group!r} that are not final: {len(self._unfinished):,}. "
                f"{timed_out(self._client, oldest, self._deadline)}"
            )
        return bool(self._unfinished or self._ended)

    def _find_new(self, everything: bool) -> bool:
        """Add the jobs that have joined, and say if there were any. Unless `everything`, stop at a known job."""
        joined: list[str] = []
        before, size = None, BATCH if everything else 16
        while found := store_of(self._client).find(self._where, size, before):
            joined += (job_id for _, job_id in found if job_id not in self._known)
            if len(found) < size or (not everything and found[-1][1] in self._known):
                break
            before, size = found[-1][0], BATCH
        self._known.update(joined)
        self._unfinished += reversed(joined)
        return bool(joined)

    def _collect_ended(self) -> None:
        store, unfinished = store_of(self._client), []
        ended: list[tuple[float, str]] = []
        for ids in batches(self._unfinished):
            states = store.states(ids)
            unfinished += [job_id for job_id, state in states.items() if state not in FINAL]
            if final := [job_id for job_id, state in states.items() if state in FINAL]:
                ended += [(job.finished_at or 0, job.id) for job in store.get(final)]
        self._unfinished = unfinished
        self._ended += (job_id for _, job_id in sorted(ended))
