"""The loop that fires schedules on time. `ticks.py` decides what is due."""

import asyncio
import time

from treadle._base.threads import wait
from treadle._model.registry import Registry
from treadle._model.settings import Settings
from treadle._store.protocol import Store
from treadle._worker.supervisor.removed_schedules import RemovedSchedules
from treadle._worker.supervisor.store_caller import RETRY_INTERVAL, StoreCaller
from treadle._worker.supervisor.ticks import Scheduler
from treadle.errors import StoreUnavailable


class Schedules:
    def __init__(self, store: Store, caller: StoreCaller, registry: Registry, settings: Settings) -> None:
        self._scheduler = Scheduler(store, lateness=settings.lease_timeout)
        self._removed = RemovedSchedules(store, registry)
        self._caller, self._registry, self._poll_interval = caller, registry, settings.poll_interval
        self._changed = asyncio.Event()
        self._stopped = False

    def wake(self) -> None:
        self._changed.set()

    def stop(self) -> None:
        self._stopped = True

    async def run(self) -> None:
        while not self._stopped:
            self._changed.clear()
            try:
                seconds = await self._caller.call_or_warn(self._scheduler.fire, self._registry.schedules)
                seconds = min(seconds, await self._caller.call_or_warn(self._removed.check))
            except StoreUnavailable:
                seconds = RETRY_INTERVAL
            await wait(self._changed, time.monotonic() + min(seconds, self._poll_interval))

    async def catch_up(self) -> None:
        """Announce the declared schedules, and fire all that is due."""
        while await self._caller.call(self._scheduler.catch_up, self._registry.schedules):
            pass
        await self._caller.call(self._removed.check)
