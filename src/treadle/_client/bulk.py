"""`enqueue_many`: any number of jobs, in chunks that a store can take."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial

from treadle._base.background import in_background
from treadle._client import transactional
from treadle._client.client import Client
from treadle._client.connection import store_of
from treadle._model.records import NewJob
from treadle._store.protocol import BATCH
from treadle.errors import InvalidOption

CHUNK_BYTES = 8 * 2**20


class Bulk:
    """Takes each job with the connection that it was prepared with, if any."""

    def __init__(self, client: Client, jobs: Iterable[tuple[NewJob, object]], connection: object) -> None:
        self._client, self._jobs, self._connection = client, jobs, connection
        self._ambient: object = None
        self._ids: list[str] = []
        self._storing: Future[list[str]] | None = None

    def insert(self) -> list[str]:
        chunks, self._ambient = self._chunks(), self._client.ambient()
        with self._counting():
            try:
                for chunk in chunks:
                    if (connection := self._ambient if self._connection is None else self._connection) is not None:
                        # All are checked before any is written: the caller may catch an error and still commit.
                        return transactional.insert(self._client, connection, [chunk, *chunks])
                    self._await_store()
                    if len(chunk) < BATCH:
                        self._ids += store_of(self._client).insert(chunk)
                    else:  # The next is made while the store works on this one.
                        self._storing = in_background(partial(store_of(self._client).insert, chunk))
            finally:
                self._await_store()
        return self._ids

    async def ainsert(self) -> list[str]:
        """The jobs are read on the caller's thread, since they may come from a cursor that is bound to it."""
        import asyncio

        chunks, self._ambient = self._chunks(), await self._client.aambient()
        with self._counting():
            for chunk in chunks:
                if (connection := self._ambient if self._connection is None else self._connection) is not None:
                    return await transactional.ainsert(self._client, connection, [chunk, *chunks])
                self._ids += await asyncio.to_thread(store_of(self._client).insert, chunk)
        return self._ids

    def keep_current(self, handles: list[transactional.H]) -> list[transactional.H]:
        return transactional.keep_current(self._ambient, handles)

    def _await_store(self) -> None:
        storing, self._storing = self._storing, None
        if storing:
            self._ids += storing.result()

    @contextmanager
    def _counting(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self._ids:
                error.add_note(f"enqueue_many had stored the first {len(self._ids):,} jobs.")
            raise

    def _chunks(self) -> Iterator[list[NewJob]]:
        chunk: list[NewJob] = []
        size, given, stamp = 0, self._connection, self._client.stamp
        for position, (job, connection) in enumerate(self._jobs):
            if connection is not self._connection and (connection is not None or given is None):
                if position or given is not None:
                    raise InvalidOption("enqueue_many was given jobs for different connections. Enqueue them apart.")
                self._connection = connection
            chunk.append(stamp(job))
            size += len(job.payload)
            if len(chunk) == BATCH or size >= CHUNK_BYTES:
                yield chunk
                chunk, size = [], 0
        if chunk:
            yield chunk
