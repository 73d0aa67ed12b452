"""Noticing that a schedule has been removed from the code.

A declared schedule that no live worker declares has either been removed, or its workers are down. Only in the second
case are its ticks missed, and to be caught up with. It has been removed if a worker of the same app runs without it.
Apps may share a store and have no names, so a worker counts as of the same app if it has at least half of its tasks.
"""

import time
from collections.abc import Iterable

from msgspec.structs import replace

from treadle._client import schedule_state
from treadle._client.schedule_state import ScheduleState
from treadle._model.records import Document, Kind
from treadle._model.registry import Registry
from treadle._store.protocol import Store, batches

MAX_TASK_NAMES = 20  # How many of its app's task names a schedule keeps.
WATCH_INTERVAL = 2.0  # Between checks while other workers of this app declare more, as in a rolling deploy.
IDLE_INTERVAL = 30.0


class RemovedSchedules:
    def __init__(self, store: Store, registry: Registry) -> None:
        self._store, self._registry = store, registry
        self._recorded: set[str] = set()
        self._watched: set[str] | None = None
        self._check_at = 0.0

    def check(self) -> float:
        """Mark the schedules that have been removed, unless it is too soon. Return the seconds until the next check."""
        self._record_app()
        if time.monotonic() >= self._check_at:
            self._watched = self._mark_removed()
            self._check_at = time.monotonic() + (WATCH_INTERVAL if self._watched else IDLE_INTERVAL)
        return max(0, self._check_at - time.monotonic())

    def _record_app(self) -> None:
        """Record in this worker's own schedules which app declares them."""
        tasks = tuple(sorted(self._registry.tasks)[:MAX_TASK_NAMES])
        for document in self._read(self._registry.schedules.keys() - self._recorded):
            state = schedule_state.read(document)
            is_outdated = state and state.declared and state.app_tasks != tasks
            if not state or not is_outdated or self._swap(document, replace(state, app_tasks=tasks)):
                self._recorded.add(document.name)

    def _mark_removed(self) -> set[str]:
        """Mark this app's schedules that no live worker declares. Return the names that must be checked again."""
        # Every schedule is read only once, since users may have stored very many. The workers are read last, so that
        # whoever has declared one of these schedules is among them.
        documents = self._store.documents(Kind.SCHEDULE) if self._watched is None else self._read(self._watched)
        profiles = [worker.profile for worker in self._store.workers()]
        live = {name for profile in profiles for name in profile.schedules}.union(self._registry.schedules)
        watched = {name for profile in profiles if self._is_this_app(profile.tasks) for name in profile.schedules}
        for document in documents:
            # Only a stored schedule has a due time, and only a declared one can be removed from the code.
            state = None if document.name in live or document.due_at is not None else schedule_state.read(document)
            if state and state.declared and not state.removed:
                tasks = [state.schedule.job.task] if state.app_tasks is None else state.app_tasks
                if self._is_this_app(tasks) and not self._swap(document, replace(state, removed=True)):
                    watched.add(document.name)
        return watched - self._registry.schedules.keys()

    def _is_this_app(self, tasks: Iterable[str]) -> bool:
        known = [name in self._registry.tasks for name in tasks]
        return any(known) and 2 * sum(known) >= len(known)

    def _read(self, names: set[str]) -> list[Document]:
        return [document for some in batches([*names]) for document in self._store.documents(Kind.SCHEDULE, some)]

    def _swap(self, document: Document, state: ScheduleState) -> bool:
        return self._store.swap(Kind.SCHEDULE, [schedule_state.swap(document.name, document, state)])[0]
