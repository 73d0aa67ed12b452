"""Enqueueing inside a caller's transaction, so that the jobs commit or roll back with the caller's own rows.

The store supplies the statements, and they all run on the caller's connection and thread. What its driver raises is
left as it is: code that retries a deadlock looks for the driver's own errors.
"""

import sys
from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from treadle._client import drivers
from treadle._client.client import Client
from treadle._client.connection import store_of
from treadle._client.drivers import AsyncDriver, Driver, Rows, Transactional
from treadle._model.connections import is_async, is_django
from treadle._model.records import NewJob
from treadle._model.urls import kind_of
from treadle._store.protocol import Statements
from treadle.errors import InvalidOption

H = TypeVar("H")
Chunks = Sequence[Sequence[NewJob]]

_NAMES = {"sqlite": "SQLite", "postgres": "PostgreSQL"}


class Deferral(ABC):
    """What `Client.ambient` gives in place of a connection, when jobs must wait for a commit that they cannot join."""

    @abstractmethod
    def insert(self, chunks: Chunks) -> list[str]: ...

    @abstractmethod
    async def ainsert(self, chunks: Chunks) -> list[str]: ...

    @abstractmethod
    def keep_current(self, handles: Sequence[object]) -> None:
        """Correct the `id` of each handle at the commit, if the store then answers with another."""


def keep_current(connection: object, handles: list[H]) -> list[H]:
    if isinstance(connection, Deferral):
        connection.keep_current(handles)
    return handles


def insert(client: Client, connection: Any, chunks: Chunks) -> list[str]:
    """`Store.insert` for all the chunks or none."""
    if isinstance(connection, Deferral):
        return connection.insert(chunks)
    if is_async(connection):
        raise InvalidOption(
            f"connection is an async {type(connection).__name__}. Await aenqueue or aenqueue_many instead."
        )
    if client.is_isolated:
        return _insert_in_test(client, connection, chunks)
    driver = drivers.blocking(connection)
    return _run(_steps(client, driver, chunks), driver)


async def ainsert(client: Client, connection: Any, chunks: Chunks) -> list[str]:
    """A blocking connection is used in place, as its owner uses it: another thread may not be allowed to."""
    if isinstance(connection, Deferral):
        return await connection.ainsert(chunks)
    if is_django(connection):  # It refuses an event loop, and has a thread for such calls.
        return list(await sys.modules["asgiref.sync"].sync_to_async(insert)(client, connection, chunks))
    if not is_async(connection):
        return insert(client, connection, chunks)
    if client.is_isolated:
        return _insert_in_test(client, connection, chunks)
    if alchemy := drivers.async_alchemy(connection):
        ids: list[str] = await alchemy.run_sync(lambda blocking: insert(client, blocking, chunks))
        return ids
    driver = drivers.awaitable(connection)
    return await _arun(_steps(client, driver, chunks), driver)


def _insert_in_test(client: Client, connection: Any, chunks: Chunks) -> list[str]:
    """A test's throwaway store is not in the caller's database, so its jobs cannot join the transaction."""
    if deferral := client.deferral_in_test(connection):
        return insert(client, deferral, chunks)
    return [job_id for chunk in chunks for job_id in store_of(client).insert(chunk)]


def _steps(client: Client, driver: Transactional, chunks: Chunks) -> Statements:
    parts = [
        store_of(client).insert_statements(chunk) for chunk in chunks
    ]  # First, so that a store without transactions can refuse.
    if driver.kind != (kind := kind_of(client.settings.url)):
        raise InvalidOption(
            f"connection is to {_NAMES.get(driver.kind, driver.kind)}, and the store is {_NAMES[kind]} at "
            f"{store_of(client).location}. Use a connection to that database, or enqueue after the commit."
        )
    begin, end, undo = _brackets(driver)
    ids: list[str] = []
    try:
        yield from _each(begin)
        for part in parts:
            ids += yield from part
        yield from _each(end)
    except GeneratorExit:
        raise
    except BaseException:
        with suppress(Exception):  # The transaction may not have begun, or the error may have ended it.
            yield from _each(undo)
        raise
    return ids


def _brackets(driver: Transactional) -> tuple[list[str], list[str], list[str]]:
    """The statements before the jobs, after them, and after an error."""
    if driver.kind == "postgres":
        # An error spoils the caller's whole transaction, so there is nothing to undo within one.
        alone = driver.autocommits and not driver.in_transaction
        return (["BEGIN"], ["COMMIT"], ["ROLLBACK"]) if alone else ([], [], [])
    if driver.in_transaction:
        return ["SAVEPOINT treadle"], ["RELEASE treadle"], ["ROLLBACK TO treadle", "RELEASE treadle"]
    # sqlite3 would begin only at the INSERT, and a savepoint outside a transaction commits when it is released.
    return ["BEGIN IMMEDIATE"], ["COMMIT"] if driver.autocommits else [], ["ROLLBACK"]


def _each(statements: list[str]) -> Generator[tuple[str, Sequence[object]], Rows, None]:
    for sql in statements:
        yield sql, ()


def _run(steps: Statements, driver: Driver) -> list[str]:
    try:
        step = next(steps)
        while True:
            try:
                rows = driver.execute(*step)
            except BaseException as error:
                step = steps.throw(error)
            else:
                step = steps.send(rows)
    except StopIteration as stop:
        return list(stop.value)


async def _arun(steps: Statements, driver: AsyncDriver) -> list[str]:
    try:
        step = next(steps)
        while True:
            try:
                rows = await driver.execute(*step)
            except BaseException as error:
                step = steps.throw(error)
            else:
                step = steps.send(rows)
    except StopIteration as stop:
        return list(stop.value)
