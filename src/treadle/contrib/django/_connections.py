"""Around each attempt, what Django does with its database connections around each request."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.db import connections

from treadle.context import CurrentJob


def fresh_connections(job: CurrentJob) -> Any:
    return _on_this_thread() if asyncio._get_running_loop() is None else _on_a_thread_of_its_own()


@contextmanager
def _on_this_thread() -> Iterator[None]:
    if _within_a_test():
        yield
        return
    for connection in connections.all(initialized_only=True):
        connection.queries_log.clear()
        connection.close_if_unusable_or_obsolete()
        # A thread may have been idle for hours, and finding out with the task's first query would spend a retry.
        if connection.connection is not None and not connection.is_usable():
            connection.close()
    try:
        yield
    finally:
        for connection in connections.all(initialized_only=True):
            connection.close_if_unusable_or_obsolete()


@asynccontextmanager
async def _on_a_thread_of_its_own() -> AsyncIterator[None]:
    """As for a request under ASGI. Otherwise the queries of all attempts would take turns on one connection."""
    async with ThreadSensitiveContext():  # type: ignore[no-untyped-call, unused-ignore]
        try:
            yield
        finally:
            await sync_to_async(_close_all)()


def _close_all() -> None:
    if not _within_a_test():
        connections.close_all()


def _within_a_test() -> bool:
    """A transaction that is open around an attempt is a test's, which drains its jobs on its own thread."""
    return any(connection.in_atomic_block for connection in connections.all(initialized_only=True))
