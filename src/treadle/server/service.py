"""What the HTTP API and the line protocol share, so that they cannot disagree."""

import asyncio
from collections.abc import AsyncIterator, Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from functools import cached_property
from typing import TypeVar, TypeVarTuple
from weakref import WeakValueDictionary

import msgspec

from treadle._model.records import NewJob
from treadle._model.registry import TaskDefinition
from treadle._ops import job_requests, keys
from treadle._ops.callers import ADMIN, Caller, narrowed
from treadle._ops.errors import Unauthorized, WrongState
from treadle._ops.jobs import Jobs
from treadle._ops.reading import JobView
from treadle._ops.submitting import Receipt, Submitter
from treadle._ops.visibility import can_see
from treadle._store.protocol import BATCH
from treadle.app import App
from treadle.errors import InvalidJob, StoreUnavailable
from treadle.server.budget import SMALL, Room
from treadle.server.shared_reads import SharedReads

P = TypeVar("P")
R = TypeVar("R")
Args = TypeVarTuple("Args")

THREADS = 16
CHECKING_THREADS = 4
MAX_BATCH_BYTES = 16 * 2**20
PATIENCE = 5.0
TOO_SLOW = "The store is too slow to keep up, or away. Try again in a few seconds."


class Service:
    """It needs no starting or stopping, and belongs to no event loop."""

    def __init__(self, app: App, *, auth: bool = True) -> None:
        self.app, self.auth = app, auth
        self.jobs = Jobs(app._client)
        self._run_digest: str | None = None
        self._keys = keys.Keys(app._client)
        self._submitter = Submitter(app._client)
        self._threads = ThreadPoolExecutor(THREADS, "treadle-service")
        self._reads = SharedReads()
        self._turns = WeakValueDictionary[str | None, asyncio.Semaphore]()
        self._checking_threads = ThreadPoolExecutor(CHECKING_THREADS, "treadle-checker")
        self._checking = WeakValueDictionary[str | None, asyncio.Lock]()

    # These are read at their first use, since a mounted app may still be configured.
    @cached_property
    def max_job(self) -> int:
        return self.app.settings.max_payload + SMALL

    @cached_property
    def max_batch(self) -> int:
        return max(MAX_BATCH_BYTES, self.max_job)

    @cached_property
    def room(self) -> Room:
        """For large requests until they are answered, and large replies until they are read."""
        what = "bytes of large requests and replies"
        return Room(4 * self.max_batch, 16 * self.max_batch, what, "Try again, with fewer at once.")

    def create_run_key(self) -> str:
        """An admin's key that works on this process alone, and is not in the store."""
        key = keys.new_key()
        self._run_digest = keys.digest(key)
        return key

    async def identify(self, key: str | None) -> Caller:
        """A key that is revoked stops working within a second."""
        if not self.auth:
            return ADMIN
        if not key:
            raise Unauthorized("This needs a key. Make one with `treadle keys create`.")
        if keys.is_key(key := key.strip()):
            if keys.digest(key) == self._run_digest:
                return ADMIN
            if caller := await self.share(self._keys.holder, key):
                return caller
        raise Unauthorized(
            "This key is not valid. It may have been revoked, or printed by an earlier run of the server."
        )

    def task(self, caller: Caller, name: str, fallback: bool = False) -> TaskDefinition:
        return job_requests.find_task(self.app._client, caller, name, fallback)

    def prepare(self, caller: Caller, tenant: str, task: TaskDefinition, order: job_requests.Order) -> NewJob:
        return job_requests.prepare(self.app._client, narrowed(caller, tenant), tenant, task, order)

    async def check(self, caller: Caller, size: int, build: Callable[[*Args], R], *args: *Args) -> R:
        """Parse and check so many bytes of jobs. That can take 100 times their size, so a tenant's go one at a time."""
        if size < job_requests.SMALL_ORDER:
            return build(*args)
        async with self._checking.setdefault(caller.tenant, asyncio.Lock()):
            return await asyncio.wrap_future(self._checking_threads.submit(build, *args))

    async def submit(self, caller: Caller, jobs: Sequence[NewJob]) -> list[Receipt]:
        """Add all of the jobs that were prepared for one tenant, or none."""
        if not 0 < len(jobs) <= BATCH:
            raise InvalidJob(f"A batch must have 1 to {BATCH:,} jobs, not {len(jobs):,}.")
        receipts = await _outcome(self._submitter.submit(jobs, caller.admin))
        if any(each.kept and not can_see(self.app._client, caller, each.kept) for each in receipts):
            raise WrongState("This ID is taken, so the job was not added. Choose another.")
        return receipts

    async def submit_one(self, caller: Caller, job: NewJob) -> tuple[JobView, bool]:
        """The job or the kept one that stands for it, and whether it was added."""
        [receipt] = await self.submit(caller, [job])
        if not receipt.kept:
            return receipt.job, receipt.added
        async with self.turn(caller):
            return (await self.call(self.jobs.received, caller, [receipt]))[0], False

    async def array(
        self, caller: Caller, parts: Sequence[P], read: Callable[[P], list[object]], around: bytes = b"[]"
    ) -> bytes | AsyncIterator[bytes]:
        """The JSON `around`, with what `read` gives for all the parts in its first empty array.

        Each later part is read once the one before it has been sent, and in a turn of its own. So a long reply is never
        in memory as a whole, and a slow client holds no thread.
        """
        start, _, end = around.partition(b"[]")

        async def items(part: P) -> bytes:
            async with self.turn(caller):
                return await self.call(lambda: msgspec.json.encode(read(part))[1:-1])

        async def stream(text: bytes) -> AsyncIterator[bytes]:
            comma, text = b"," if text else b"", b"%b[%b" % (start, text)
            yield text
            for part in parts[1:]:
                if text := await items(part):
                    comma, text = b",", comma + text
                    yield text
            yield b"]" + end

        first = await items(parts[0]) if parts else b""
        return stream(first) if len(parts) > 1 else b"%b[%b]%b" % (start, first, end)

    @asynccontextmanager
    async def turn(self, caller: Caller) -> AsyncIterator[None]:
        """A share of the threads, so that a tenant's flood waits behind itself and not ahead of others."""
        turns = self._turns.setdefault(caller.tenant, asyncio.Semaphore(THREADS // 4))
        try:
            async with asyncio.timeout(PATIENCE):
                await turns.acquire()
        except TimeoutError:
            raise StoreUnavailable(TOO_SLOW) from None
        try:
            yield
        finally:
            turns.release()

    async def call(self, blocking: Callable[[*Args], R], *args: *Args) -> R:
        """On threads of our own, so that a store that hangs cannot use up those of a host application."""
        return await _outcome(self._threads.submit(blocking, *args))

    async def share(self, read: Callable[[*Args], R], *args: *Args) -> R:
        """`call`, for a read whose answer may be a second old. The arguments must be hashable."""
        question: Hashable = (read, *args)
        work = self._reads.join(question, lambda: self._threads.submit(read, *args))
        if work.done():
            return await _outcome(work)
        with suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE):  # Health checks and dashboards cannot wait out the store's timeouts.
                return await _outcome(work)
        raise StoreUnavailable(TOO_SLOW)

    async def change(self, write: Callable[[*Args], R], *args: *Args) -> R:
        """`call`, for a write that the next shared read must show."""
        try:
            return await self.call(write, *args)
        finally:
            self._reads.forget()


async def _outcome(work: Future[R]) -> R:
    """Work that has not even begun in good time is dropped: otherwise a backlog would outlast the store's absence."""
    if not work.done():
        loop = asyncio.get_running_loop()
        ended = asyncio.Event()
        # Not `wrap_future`, which would cancel work that others share when one of them leaves.
        work.add_done_callback(lambda _: loop.is_closed() or loop.call_soon_threadsafe(ended.set))
        timer = loop.call_later(PATIENCE, work.cancel)
        try:
            await ended.wait()
        finally:
            timer.cancel()
    if work.cancelled():
        raise StoreUnavailable(TOO_SLOW)
    return work.result()
