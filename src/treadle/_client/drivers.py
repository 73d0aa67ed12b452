"""Callers' database connections, each reduced to running a statement and telling how it commits.

Rows are always read as tuples, whatever row factory the caller has chosen.
"""

import itertools
import re
import sys
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, TypeVar

from treadle._model.connections import ASYNC_ALCHEMY, is_django, is_instance

Rows = Sequence[Sequence[Any]]
Parameters = Sequence[object]
R = TypeVar("R")


@dataclass(frozen=True)
class Driver(Generic[R]):
    kind: str
    in_transaction: bool
    autocommits: bool  # Whether a statement outside a transaction commits at once.
    execute: Callable[[str, Parameters], R]


def async_alchemy(connection: Any) -> Any:
    """The object whose `run_sync` gives a blocking view of the connection, if it is SQLAlchemy's."""
    if is_instance(connection, ASYNC_ALCHEMY, "async_scoped_session"):
        return connection()
    return connection if hasattr(connection, "run_sync") else None


def blocking(connection: Any) -> Driver[Rows]:
    if is_instance(connection, "sqlite3", "Connection"):
        return Driver(*_sqlite_state(connection), partial(_on_sqlite, connection))
    if is_instance(connection, "psycopg", "Connection"):
        return Driver(*_postgres_state(connection, connection.autocommit), partial(_on_psycopg, connection))
    if is_instance(connection, "psycopg2.extensions", "connection"):
        return Driver(*_postgres_state(connection, connection.autocommit), partial(_on_psycopg2, connection))
    if is_django(connection):
        return _django(connection)
    return _alchemy(
        connection if is_instance(connection, "sqlalchemy.engine", "Connection") else connection.connection()
    )


def awaitable(connection: Any) -> Driver[Awaitable[Rows]]:
    if is_instance(connection, "aiosqlite", "Connection"):
        return Driver(*_sqlite_state(connection), partial(_on_aiosqlite, connection))
    if is_instance(connection, "psycopg", "AsyncConnection"):
        return Driver(*_postgres_state(connection, connection.autocommit), partial(_on_async_psycopg, connection))
    return Driver(*_postgres_state(connection, True), partial(_on_asyncpg, connection))


def _sqlite_state(connection: Any) -> tuple[str, bool, bool]:
    # Since Python 3.12, `autocommit` overrides `isolation_level` unless it is -1.
    mode = getattr(connection, "autocommit", -1)
    return "sqlite", connection.in_transaction, connection.isolation_level is None if mode == -1 else bool(mode)


def _postgres_state(connection: Any, autocommits: bool) -> tuple[str, bool, bool]:
    if is_instance(connection, "asyncpg", "Connection"):
        return "postgres", connection.is_in_transaction(), autocommits
    return "postgres", connection.info.transaction_status != 0, autocommits  # libpq's 0 is idle.


def _django(connection: Any) -> Driver[Rows]:
    """Statements go past Django's cursors, which rewrite placeholders and log values. Errors are still Django's."""
    if connection.vendor not in ("sqlite", "postgresql"):
        return Driver(connection.vendor, False, False, lambda sql, parameters: [])
    connection.validate_no_broken_transaction()
    connection.cursor().close()  # This makes Django connect, and refuse a connection of another thread.
    driver = blocking(connection.connection)

    def execute(sql: str, parameters: Parameters) -> Rows:
        try:
            with connection.wrap_database_errors:
                return driver.execute(sql, parameters)
        except Exception:
            # PostgreSQL answers COMMIT with a rollback from here on, and Django would still run `on_commit` hooks.
            if driver.kind == "postgres" and connection.in_atomic_block:
                connection.set_rollback(True)
            raise

    return replace(driver, execute=execute)


def _alchemy(connection: Any) -> Driver[Rows]:
    """Statements go through SQLAlchemy, or it would not know that it has something to commit."""
    if not connection.in_transaction():
        connection.begin()  # An event listener may send its own BEGIN, which must precede our look at the state.
    pooled, execute = connection.connection, partial(_on_alchemy, connection)
    match connection.dialect.name:
        case "sqlite":
            return Driver(*_sqlite_state(pooled.driver_connection), execute)
        case "postgresql" if connection.dialect.driver in ("psycopg", "psycopg2", "asyncpg"):
            return Driver(*_postgres_state(pooled.driver_connection, pooled.dbapi_connection.autocommit), execute)
        case other:
            return Driver(f"{other}+{connection.dialect.driver}", False, False, execute)


def _on_alchemy(connection: Any, sql: str, parameters: Parameters) -> Rows:
    sql = _numbered(sql) if connection.dialect.driver == "asyncpg" else sql
    result = connection.exec_driver_sql(sql, tuple(parameters))
    return [tuple(row) for row in result] if result.returns_rows else []


def _on_sqlite(connection: Any, sql: str, parameters: Parameters) -> Rows:
    with closing(connection.cursor()) as cursor:
        cursor.row_factory = None
        return list(cursor.execute(sql, parameters))


async def _on_aiosqlite(connection: Any, sql: str, parameters: Parameters) -> Rows:
    async with connection.cursor() as cursor:
        cursor.row_factory = None
        await cursor.execute(sql, parameters)
        return list(await cursor.fetchall())


def _on_psycopg(connection: Any, sql: str, parameters: Parameters) -> Rows:
    psycopg = sys.modules["psycopg"]
    with psycopg.Cursor(connection, row_factory=psycopg.rows.tuple_row) as cursor:
        cursor.execute(sql, parameters)
        with _rows_optional(psycopg):
            return list(cursor.fetchall())
    return []


async def _on_async_psycopg(connection: Any, sql: str, parameters: Parameters) -> Rows:
    psycopg = sys.modules["psycopg"]
    async with psycopg.AsyncCursor(connection, row_factory=psycopg.rows.tuple_row) as cursor:
        await cursor.execute(sql, parameters)
        with _rows_optional(psycopg):
            return list(await cursor.fetchall())
    return []


@contextmanager
def _rows_optional(psycopg: Any) -> Iterator[None]:
    """In pipeline mode a cursor has no description until it is read, so only reading tells if there are rows."""
    try:
        yield
    except psycopg.ProgrammingError as error:
        if error.sqlstate:
            raise


def _on_psycopg2(connection: Any, sql: str, parameters: Parameters) -> Rows:
    with connection.cursor(cursor_factory=sys.modules["psycopg2.extensions"].cursor) as cursor:
        cursor.execute(sql, parameters)
        return list(cursor) if cursor.description else []


async def _on_asyncpg(connection: Any, sql: str, parameters: Parameters) -> Rows:
    records = await connection.fetch(_numbered(sql), *parameters, record_class=sys.modules["asyncpg"].Record)
    return [tuple(record) for record in records]


def _numbered(sql: str) -> str:
    numbers = itertools.count(1)
    return re.sub("%s", lambda _: f"${next(numbers)}", sql)
