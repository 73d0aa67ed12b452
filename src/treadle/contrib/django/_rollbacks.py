"""A test's store is not in the test's database, so a rollback has to be carried over to its jobs."""

from collections.abc import Callable
from typing import Any

from django.db.backends.base.base import BaseDatabaseWrapper


class Rollbacks:
    """Django has no signal for a rollback, and an `on_commit` marker would show in `captureOnCommitCallbacks`."""

    def __init__(self, connection: BaseDatabaseWrapper, undo: Callable[[list[str]], None]) -> None:
        self._undo = undo
        self._uncommitted: list[str] = []
        self._savepoints: dict[str, int] = {}  # How many jobs came before each.
        _after(connection, "_commit", self._forget)
        _after(connection, "_rollback", self._rolled_back)
        _after(connection, "_savepoint", self._saved)
        _after(connection, "_savepoint_rollback", self._rolled_back_to)

    def watch(self, ids: list[str]) -> None:
        self._uncommitted += ids

    def _saved(self, sid: str) -> None:
        self._savepoints[sid] = len(self._uncommitted)

    def _rolled_back_to(self, sid: str) -> None:
        kept = self._savepoints.get(sid, 0)  # One that was not seen is older than the first job.
        self._uncommitted, undone = self._uncommitted[:kept], self._uncommitted[kept:]
        self._undo(undone)

    def _rolled_back(self) -> None:
        self._undo(self._uncommitted)
        self._forget()

    def _forget(self) -> None:
        self._uncommitted, self._savepoints = [], {}


def _after(connection: BaseDatabaseWrapper, name: str, then: Callable[..., None]) -> None:
    method = getattr(connection, name)

    def both(*args: Any, **kwargs: Any) -> None:
        method(*args, **kwargs)
        then(*args, **kwargs)

    setattr(connection, name, both)
