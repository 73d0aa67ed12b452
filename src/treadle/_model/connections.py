"""Recognising the database connections that a caller may pass as `connection=`.

No library is imported here: a caller who has one of its connections has imported it already.
"""

import sys

from treadle.errors import InvalidOption

_ALCHEMY, ASYNC_ALCHEMY = "sqlalchemy.orm", "sqlalchemy.ext.asyncio"
_DJANGO = (("django.db.backends.base.base", "BaseDatabaseWrapper"), ("django.utils.connection", "ConnectionProxy"))
_BLOCKING = (
    ("sqlite3", "Connection"),
    ("psycopg", "Connection"),
    ("psycopg2.extensions", "connection"),
    ("sqlalchemy.engine", "Connection"),
    (_ALCHEMY, "Session"),
    (_ALCHEMY, "scoped_session"),
)
_ASYNC = (
    ("aiosqlite", "Connection"),
    ("psycopg", "AsyncConnection"),
    ("asyncpg", "Connection"),  # The proxies that its pool hands out pass this check too.
    (ASYNC_ALCHEMY, "AsyncConnection"),
    (ASYNC_ALCHEMY, "AsyncSession"),
    (ASYNC_ALCHEMY, "async_scoped_session"),
)


def check(option: str, value: object) -> object:
    if any(is_instance(value, *kind) for kind in _BLOCKING) or is_async(value) or is_django(value):
        return value
    # The message names only the type, since a URL or an engine would show a password.
    raise InvalidOption(
        f"{option} must be a sqlite3, psycopg, asyncpg or Django connection, or a SQLAlchemy session or connection, "
        f"not {type(value).__name__}. From a pool or an engine, pass the connection that has your transaction."
    )


def is_async(connection: object) -> bool:
    return any(is_instance(connection, *kind) for kind in _ASYNC)


def is_django(connection: object) -> bool:
    # Django's caches use ConnectionProxy too, but only a database has a vendor.
    return any(is_instance(connection, *kind) for kind in _DJANGO) and hasattr(connection, "vendor")


def is_instance(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))
