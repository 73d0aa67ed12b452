"""A test's store is not in the test's database, so a rollback has to be carried over to its jobs."""

from collections.abc import Callable, Iterable
from typing import Any

from django.db.backends.base.base import BaseDatabaseWrapper


class Rollbacks:
    """Django has no signal for a rollback, and an `on_commit` marker would show in `captureOnCommitCallbacks`."""

    def __init__(self, connection: BaseDatabaseWrapper, undo: Callable[[list[str]], None]) -> None:
        self._undo = undo
        self._uncommitted: dict[str, frozenset[str]] = {}  # Each job's savepoints.
        _after(connection, "commit", self._uncommitted.clear)
        _after(connection, "rollback", self._rolled_back)
        _after(connection, "savepoint_rollback", self._rolled_back)

    def watch(self, ids: list[str], savepoints: Iterable[str]) -> None:
        self._uncommitted.update(dict.fromkeys(ids, frozenset(savepoints)))

    def _rolled_back(self, sid: str | None = None) -> None:
        undone = [job_id for job_id, savepoints in self._uncommitted.items() if sid is None or sid in savepoints]
        for job_id in undone:
            del self._uncommitted[job_id]
        self._undo(undone)


def _after(connection: BaseDatabaseWrapper, name: str, then: Callable[..., None]) -> None:
    method = getattr(connection, name)

    def both(*args: Any, **kwargs: Any) -> None:
        method(*args, **kwargs)
        then(*args, **kwargs)

    setattr(connection, name, both)
