"""Following the commits, rollbacks and savepoints of a Django connection.

Django has no signal for them, so this wraps the connection's methods. `on_commit` cannot serve: it is skipped when an
earlier hook raises, refuses a transaction that is managed by hand, knows no savepoint that is made by hand, and runs
even when PostgreSQL has answered the commit with a rollback.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from django.db.backends.base.base import BaseDatabaseWrapper

from treadle._ops.jobs.deferred import PendingJobs

_FAILED = 3  # This is libpq's PQTRANS_INERROR.


def observe(connection: BaseDatabaseWrapper, pending: PendingJobs) -> None:
    """Tell `pending` about every transaction of this connection from now on, starting with the open one."""
    savepoints: dict[str, int] = {}  # How many enqueues were pending at each.

    def undo_all() -> None:
        savepoints.clear()
        pending.rolled_back(kept=0)

    def commit(original: Callable[[], None]) -> None:
        if len(pending) and not connection.in_atomic_block:  # Within a block, Django refuses the call.
            if _has_failed(connection):
                undo_all()
            try:
                pending.before_commit()
            except BaseException:
                connection.rollback()
                raise
        original()
        savepoints.clear()
        pending.committed()

    def rollback(original: Callable[[], None]) -> None:
        original()
        undo_all()

    def close(original: Callable[[], None]) -> None:
        try:
            original()
        finally:
            if connection.connection is None or connection.closed_in_transaction:  # A database in memory stays open.
                undo_all()

    def savepoint(original: Callable[[], str]) -> str:
        sid = original()
        savepoints[sid] = len(pending)
        return sid

    def savepoint_rollback(original: Callable[[str], None], sid: str) -> None:
        original(sid)
        pending.rolled_back(kept=savepoints.get(sid, 0))  # An unknown savepoint is older than the first enqueue.

    wrappers: list[Callable[..., Any]] = [commit, rollback, close, savepoint, savepoint_rollback]
    for wrapper in wrappers:
        setattr(connection, wrapper.__name__, partial(wrapper, getattr(connection, wrapper.__name__)))


def _has_failed(connection: BaseDatabaseWrapper) -> bool:
    """Whether a statement's error was caught, and has left a transaction that can only roll back."""
    return connection.vendor == "postgresql" and connection.connection.info.transaction_status == _FAILED
