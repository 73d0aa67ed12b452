"""Firing schedules on time."""

import asyncio
import time

from treadle._base.threads import wait
from treadle._model.registry import Registry
from treadle._model.settings import Settings
from treadle._store.protocol import Store
from treadle._worker.supervisor.removed_schedules import Removals
from treadle._worker.supervisor.store_caller import RETRY_SECONDS, Contact
from treadle._worker.supervisor.ticks import Scheduler
from treadle.errors import StoreUnavailable


class Timekeeper:
    def __init__(self, store: Store, contact: Contact, registry: Registry, settings: Settings) -> None:
        self._scheduler = Scheduler(store, lateness=settings.lease_timeout)
        self._removals = Removals(store, registry)
        self._contact, self._registry, self._poll_interval = contact, registry, settings.poll_interval
        self._changed = asyncio.Event()
        self._stopped = False

    def stir(self) -> None:
        self._changed.set()

    def stop(self) -> None:
        self._stopped = True

    async def run(self) -> None:
        while not self._stopped:
            self._changed.clear()
            try:
                seconds = await self._contact.routine(self._scheduler.fire, self._registry.schedules)
                seconds = min(seconds, await self._contact.routine(self._removals.look))
            except StoreUnavailable:
                seconds = RETRY_SECONDS
            await wait(self._changed, time.monotonic() + min(seconds, self._poll_interval))

    async def catch_up(self) -> None:
        """Announce the declared schedules, and fire all that is due."""
        while await self._contact.call(self._scheduler.catch_up, self._registry.schedules):
            pass
        await self._contact.call(self._removals.look)
