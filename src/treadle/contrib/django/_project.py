"""The project's app, which takes its store from Django's settings and joins Django's transactions."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

from asgiref.sync import sync_to_async
from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper

from treadle._client import drivers
from treadle._client.client import Client, Link
from treadle._client.describe import batches
from treadle._store.records import NewJob, State
from treadle.admin import Admin
from treadle.app import App
from treadle.contrib.django._connections import fresh_connections
from treadle.contrib.django._place import Place, current_place
from treadle.contrib.django._rollbacks import Rollbacks
from treadle.errors import InvalidOption
from treadle.settings import Settings


class ProjectClient(Client):
    worker_command = "python manage.py treadle worker"

    def __init__(self) -> None:
        super().__init__()
        self._place: Place | None = None
        self._rollbacks: WeakKeyDictionary[BaseDatabaseWrapper, Rollbacks] = WeakKeyDictionary()

    @property
    def settings(self) -> Settings:
        place = self._follow()
        if self._settings is None:
            self._settings = Settings.resolve(place.settings, self._folder)
        return self._settings

    @property
    def link(self) -> Link:
        self._follow()
        return super().link

    def configure(self, checked: Mapping[str, Any]) -> None:
        if checked:
            raise InvalidOption(f"Set {' and '.join(checked)} in the OPTIONS of Treadle's backend in TASKS instead.")

    @contextmanager
    def isolated(self, url: str) -> Iterator[None]:
        self._follow()  # First, so that this is what the block restores.
        with super().isolated(url):
            yield

    def ambient(self) -> BaseDatabaseWrapper | None:
        place = self._follow()
        if place.database is None or not (self.is_isolated or self.settings.url == place.settings["url"]):
            return None
        return connection if _in_transaction(connection := connections[place.database]) else None

    async def aambient(self) -> BaseDatabaseWrapper | None:
        """Under `async_to_sync`, a transaction may be open on the thread that called it."""
        return await sync_to_async(self.ambient)()

    def insert_beside(self, connection: Any, chunks: Sequence[Sequence[NewJob]]) -> list[str]:
        ids = super().insert_beside(connection, chunks)
        if drivers.is_django(connection) and _in_transaction(connection := connections[connection.alias]):
            if connection not in self._rollbacks:
                self._rollbacks[connection] = Rollbacks(connection, self._undo)
            self._rollbacks[connection].watch([job.id for chunk in chunks for job in chunk])
        return ids

    def _follow(self) -> Place:
        """The place changes as a test run begins, which may be after an import has used the real store."""
        if (place := current_place()) is not self._place:
            if self._place is None:
                self.is_isolated = place.throwaway
            elif place != self._place:
                self.close()
                self._settings, self._link, self.is_isolated = None, None, place.throwaway
            self._place = place
        return place

    def _undo(self, ids: list[str]) -> None:
        if self.is_isolated:
            for batch in batches(ids):
                self.store.delete(batch, [*State])


def _in_transaction(connection: BaseDatabaseWrapper) -> bool:
    return connection.in_atomic_block or (connection.connection is not None and not connection.autocommit)


class ProjectApp(App):
    def __init__(self) -> None:
        self._client = ProjectClient()
        self.admin = Admin(self._client)
        self.around_attempt(fresh_connections)


app: App = ProjectApp()
