"""Jobs that were enqueued under one group's name."""

from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from time import monotonic, sleep
from typing import Any, Self

from treadle._base.async_variant import async_variant
from treadle._client.client import Client
from treadle._client.connection import connect, store_of
from treadle._client.describe import batches
from treadle._client.isolation import pinned
from treadle._model.context import running
from treadle._model.records import FINAL, Filter, State
from treadle._store.protocol import BATCH
from treadle.admin import Admin
from treadle.errors import StoreUnavailable
from treadle.job import Deadline, Job, patience, slot_lent

REST = 3  # Times the length of a look, so that following a large group does not keep the store busy.


class Group:
    """What `app.group` returns. It holds only a name: its jobs are those that are kept under it at each call."""

    def __init__(self, client: Client, name: str, tenant: str | None) -> None:
        self._client, self._where = client, Filter(group=name, tenant=tenant)
        self.name = name

    def counts(self) -> Mapping[str, int]:
        """How many of its jobs are in each state."""
        counts = store_of(self._client).tally(self._where)
        return {state: counts.get(state, 0) for state in State}

    def cancel(self) -> int:
        """Cancel its jobs that are not final, and return how many. What depends on them is cancelled too."""
        return Admin(self._client).cancel(group=self.name, tenant=self._where.tenant)

    def as_completed(self, timeout: float | timedelta | None = None) -> "Completions":
        """Each of its jobs once, as it becomes final, for `for` or `async for`. Jobs that join meanwhile count.

        Raises `TimeoutError` if some are still not final `timeout` after this call.
        """
        return Completions(pinned(self._client), self._where, Deadline(patience(self._client, timeout)))

    acounts = async_variant(counts)
    acancel = async_variant(cancel)

    def __repr__(self) -> str:
        return f"<Group {self.name}>"


class Completions:
    def __init__(self, client: Client, where: Filter, deadline: Deadline) -> None:
        self._client, self._where, self._deadline = client, where, deadline
        # A job that follows its own group would wait for itself.
        self._known = {attempt.facts.id} if (attempt := running.get()) else set()
        self._open: list[str] = []
        self._ended: deque[str] = deque()
        self._rested_at = 0.0

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Job[Any]:
        while not self._ended:
            sleep(self._rest())
            with connect(self._client).watcher.watching(None) as stirred:
                if not self._look():
                    raise StopIteration
                if not self._ended:
                    with slot_lent(), suppress(TimeoutError):
                        stirred.result(self._deadline.left)
        return Job(self._client, self._ended.popleft())

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Job[Any]:
        import asyncio

        while not self._ended:
            await asyncio.sleep(self._rest())
            with connect(self._client).watcher.watching(None) as stirred:
                if not await asyncio.to_thread(self._look):
                    raise StopAsyncIteration
                if not self._ended:
                    with slot_lent(), suppress(TimeoutError):
                        await asyncio.wait_for(asyncio.wrap_future(stirred), self._deadline.left)
        return Job(self._client, self._ended.popleft())

    def _rest(self) -> float:
        return max(0, min(self._rested_at - monotonic(), 1))

    def _look(self) -> bool:
        """Collect what has ended. False once nothing is left."""
        began = monotonic()
        try:
            self._list(everything=False)
            self._sift()
        except StoreUnavailable:
            if not self._open or self._deadline.left == 0:  # A wait that has begun outlasts an outage.
                raise
        # A job is listed by when it was inserted, so one that committed late is behind those that are known.
        while not self._open and not self._ended and self._list(everything=True):
            self._sift()
        self._rested_at = monotonic() + REST * (monotonic() - began)
        if self._open and not self._ended and self._deadline.left == 0:
            oldest = Job[Any](self._client, self._open[0])
            raise TimeoutError(
                f"Jobs of group {self._where.group!r} that are not final: {len(self._open):,}. "
                f"{oldest._timed_out(oldest._record(), self._deadline)}"
            )
        return bool(self._open or self._ended)

    def _list(self, everything: bool) -> bool:
        """Take in the jobs that have joined. True if there were any."""
        joined: list[str] = []
        before, size = None, BATCH if everything else 16
        while found := store_of(self._client).find(self._where, size, before):
            joined += (job_id for _, job_id in found if job_id not in self._known)
            if len(found) < size or (not everything and found[-1][1] in self._known):
                break
            before, size = found[-1][0], BATCH
        self._known.update(joined)
        self._open += reversed(joined)
        return bool(joined)

    def _sift(self) -> None:
        store, still_open = store_of(self._client), []
        ended: list[tuple[float, str]] = []
        for ids in batches(self._open):
            states = store.states(ids)
            still_open += [job_id for job_id, state in states.items() if state not in FINAL]
            if final := [job_id for job_id, state in states.items() if state in FINAL]:
                ended += [(job.finished_at or 0, job.id) for job in store.get(final)]
        self._open = still_open
        self._ended += (job_id for _, job_id in sorted(ended))
