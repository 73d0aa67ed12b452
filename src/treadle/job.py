"""A handle on one job."""

import time
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import timedelta
from typing import Generic, TypeVar, cast
from uuid import UUID

from treadle._base.async_variant import async_variant
from treadle._base.text import shown
from treadle._client.client import Client
from treadle._client.connection import connect, store_of
from treadle._client.describe import describe_jobs
from treadle._client.isolation import pinned
from treadle._model import checks
from treadle._model.context import running
from treadle._model.info import JobInfo
from treadle._model.records import FINAL, JobRecord, State
from treadle._model.rules.transitions import CANCELLABLE, RETRYABLE
from treadle._model.values.codec import Unfit, decode_unchecked
from treadle._ops import retry_order
from treadle.errors import InvalidJob, JobCancelled, JobFailed, JobNotFound, StoreUnavailable

R_co = TypeVar("R_co", covariant=True)

TEST_PATIENCE = 10.0


class Job(Generic[R_co]):
    """Holds only an id: every method asks the store, and raises `JobNotFound` once the job is no longer kept."""

    __slots__ = ("_client", "id")

    def __init__(self, client: Client, id: str) -> None:
        self._client = client
        self.id = id

    def result(self, timeout: float | timedelta | None = None) -> R_co:
        """Wait for the job to end, and return what its task returned.

        Raises `JobFailed` if it is dead, `JobCancelled`, or `TimeoutError`, which leaves the job as it is.
        """
        return self._pinned()._wait(timeout)

    async def aresult(self, timeout: float | timedelta | None = None) -> R_co:
        """`result`, without holding a thread while it waits."""
        return await self._pinned()._await(timeout)

    def info(self) -> JobInfo:
        """The job as it is now."""
        return describe_jobs(store_of(self._client), [self._record()])[0]

    def cancel(self) -> bool:
        """Cancel the job, and stop its attempt if one is running. False if it was final already."""
        return self._confirm(store_of(self._client).cancel([self.id], CANCELLABLE))

    def retry(self) -> bool:
        """Run a dead or cancelled job again with fresh retries, or a delayed one now. False for any other.

        It is also False, and the reason is logged, for a job that waits for one that is cancelled or deleted.
        """
        return self._confirm(retry_order.retry(store_of(self._client), [([self.id], RETRYABLE)]).logged())

    ainfo = async_variant(info)
    acancel = async_variant(cancel)
    aretry = async_variant(retry)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Job) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return f"<Job {self.id}>"

    def _pinned(self) -> "Job[R_co]":
        return Job(pinned(self._client), self.id)

    def _wait(self, timeout: float | timedelta | None) -> R_co:
        deadline = Deadline(patience(self._client, timeout))
        job = self._record()
        while job.state not in FINAL:
            with connect(self._client).watcher.watching(self.id) as ended:
                if (job := self._reread(job)).state in FINAL:
                    break
                if deadline.left == 0:
                    raise self._timed_out(job, deadline)
                with slot_lent(), suppress(TimeoutError):
                    ended.result(deadline.left)
            job = self._reread(job)
        return self._conclude(job)

    async def _await(self, timeout: float | timedelta | None) -> R_co:
        import asyncio

        deadline = Deadline(patience(self._client, timeout))
        job = await asyncio.to_thread(self._record)
        while job.state not in FINAL:
            with connect(self._client).watcher.watching(self.id) as ended:
                if (job := await asyncio.to_thread(self._reread, job)).state in FINAL:
                    break
                if deadline.left == 0:
                    raise await asyncio.to_thread(self._timed_out, job, deadline)
                with slot_lent(), suppress(TimeoutError):
                    await asyncio.wait_for(asyncio.wrap_future(ended), deadline.left)
            job = await asyncio.to_thread(self._reread, job)
        return self._conclude(job)

    def _record(self) -> JobRecord:
        for job in store_of(self._client).get([self.id]):
            return job
        raise JobNotFound(
            f"No job {self.id} is kept in {store_of(self._client).location}. "
            "It may have been pruned, or be in a transaction that has not committed."
        )

    def _reread(self, job: JobRecord) -> JobRecord:
        """A wait that has begun outlasts an outage: the watcher looks again when the store is back."""
        try:
            return self._record()
        except StoreUnavailable:
            return job

    def _confirm(self, changed: int) -> bool:
        if not changed:
            self._record()  # Tells a job in another state from one that is gone.
        return bool(changed)

    def _timed_out(self, job: JobRecord, deadline: "Deadline") -> TimeoutError:
        reason = describe_jobs(store_of(self._client), [job])[0].wait_reason
        why = f": {reason}" if reason else ""
        hint = " In a test, jobs run when `isolated`'s queue is drained." if self._client.is_isolated else ""
        return TimeoutError(f"Job {job.id} ({job.task}) is still {job.state} after {deadline.seconds:g} s{why}.{hint}")

    def _conclude(self, job: JobRecord) -> R_co:
        if job.state is State.CANCELLED:
            raise JobCancelled(f"Job {job.id} ({job.task}) was cancelled{f': {job.error}' if job.error else ''}.")
        if job.state is State.DEAD:
            failure = JobFailed(f"Job {job.id} ({job.task}) is dead: {job.error}")
            if (attempts := describe_jobs(store_of(self._client), [job])[0].attempts) and attempts[-1].traceback:
                failure.add_note(f"\nIn its last attempt:\n{attempts[-1].traceback}")
            raise failure
        if task := self._client.registry.tasks.get(job.task):
            return cast("R_co", task.signature.decode_result(job.result or b"null"))
        try:
            return cast("R_co", decode_unchecked(job.result or b"null"))
        except Unfit as unfit:
            raise InvalidJob(f"{job.task}: the stored result {unfit}.") from None


class Deadline:
    def __init__(self, timeout: float | timedelta | None) -> None:
        self.seconds = None if timeout is None else checks.duration("timeout", timeout)
        self._began = time.monotonic()

    @property
    def left(self) -> float | None:
        return None if self.seconds is None else max(0, self._began + self.seconds - time.monotonic())


def clean_id(given: object) -> str:
    try:
        return str(UUID(str(given).strip()))
    except ValueError:
        raise JobNotFound(f"{shown(given)} is not a job's id, which is a UUID of 36 characters.") from None


def patience(client: Client, timeout: float | timedelta | None) -> float | timedelta | None:
    """A test that forgot to drain should fail and not hang. It does wait a while, since another thread may drain."""
    return TEST_PATIENCE if timeout is None and client.is_isolated else timeout


def slot_lent() -> AbstractContextManager[None]:
    return attempt.lend_slot() if (attempt := running.get()) else nullcontext()
