"""An app's settings and tasks, in the one object that its tasks, jobs, admin and workers share.

A `Client` has no attribute that leads to its store. That takes an import of `connection.py`, which import-linter allows
only to the operations and the worker.
"""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn, Self

from msgspec.structs import replace
from uuid_utils import uuid7

from treadle._model.context import running
from treadle._model.hooks import OutgoingJob
from treadle._model.records import DEFAULT, NewJob
from treadle._model.registry import Registry
from treadle._model.rules.limits import with_tenant
from treadle._model.settings import Settings
from treadle._model.values import meta
from treadle.errors import InvalidOption

INHERIT = ""  # As a tenant: that of the job that enqueues, if any.
_PLACE = ("url", "namespace", "wakeup_url")


class Client:
    worker_command = "treadle worker APP"  # For advice.

    def __init__(self) -> None:
        self.registry = Registry()
        self._given: dict[str, Any] = {}
        self._folder = Path.cwd()
        self._settings: Settings | None = None
        self.is_connected = False
        self.is_isolated = False  # Whether a test has given it a throwaway store.

    def configure(self, checked: Mapping[str, Any]) -> None:
        if self.is_isolated:  # An app's factory may run within a test, and must not lead it to the real store.
            own = {setting: value for setting, value in checked.items() if setting not in _PLACE}
            self._settings = dataclasses.replace(self.settings, **own)
            return
        if self.is_connected and any(getattr(self.settings, setting) != value for setting, value in checked.items()):
            raise InvalidOption("This app has used its store already. Configure it before its first use.")
        if not self.is_connected:
            self._given |= checked
            self._settings = None

    @property
    def settings(self) -> Settings:
        if self._settings is None:
            self._settings = Settings.resolve(self._given, self._folder)
        return self._settings

    def adopt(self, settings: Settings) -> None:
        """Use these settings from now on, even if importing the app has used others."""
        self._settings = settings

    def stamp(self, job: NewJob) -> NewJob:
        """A prepared job with its id, its place under the job that is enqueueing it, and what the hooks add."""
        if (parent := running.get()) and parent.client is self:
            job = born(job, parent.facts.id, parent.facts.tenant)
        else:
            job = born(job)
        if hooks := self.registry.on_enqueue:
            outgoing = OutgoingJob(job.id, job.task, job.queue, job.tenant, meta.decode(job.meta))
            for hook in hooks:
                hook(outgoing)
            job = replace(job, meta=meta.encode("meta, after on_enqueue,", outgoing.meta) if outgoing.meta else None)
        return job

    def ambient(self) -> object:
        """The connection whose transaction jobs join unasked, or a `Deferral`. Only a framework's client has one."""
        return None

    async def aambient(self) -> object:
        return None

    def deferral_in_test(self, connection: Any) -> Any:
        """A `Deferral` that follows the connection's transaction, for a throwaway store that cannot join it."""
        return None

    def __deepcopy__(self, memo: object) -> Self:
        """A copy of a job or a task belongs to the same app."""
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "An App, a Job or the result of using() cannot be pickled: each holds the store's connections. "
            "Pass job.id, and call app.job(id) on the other side."
        )


def born(job: NewJob, parent_id: str | None = None, parent_tenant: str = DEFAULT) -> NewJob:
    tenant = job.tenant or parent_tenant
    limit_key = job.limit_key and with_tenant(job.limit_key, tenant)
    return replace(job, id=str(uuid7()), tenant=tenant, parent_id=parent_id, limit_key=limit_key)
