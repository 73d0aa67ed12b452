"""The lease, and the chores that every worker does for the whole store. There is no leader: each is safe to race."""

import math

from treadle._model.records import WorkerProfile
from treadle._model.rules import totals
from treadle._model.settings import Settings
from treadle._store.protocol import Store
from treadle._worker.supervisor.rescue import Rescuer

MAX_BEAT_INTERVAL = 1.0
# After a sleep of the whole machine every lease may have ended. The others get this long to renew theirs.
IN_TOUCH_BEFORE_RESCUE = 1.5
SWEEP_INTERVAL = 2.0
BACKLOG_INTERVAL = 10.0


class Upkeep:
    def __init__(self, store: Store, settings: Settings, rescuer: Rescuer) -> None:
        self._store, self._settings, self._rescuer = store, settings, rescuer
        self.interval = min(settings.lease_timeout / 4, MAX_BEAT_INTERVAL)
        self._beat_at = self._in_touch_since = self._swept_at = self._measured_at = -math.inf

    def beat(self, profile: WorkerProfile) -> bool:
        """Renew the lease. True if it follows a gap, in which claims may have been refused."""
        now = self._store.heartbeat(profile, self._settings.lease_timeout)
        self._rescuer.note_heartbeat(now)
        # By the store's clock, since this host's monotonic one stands still while it sleeps.
        if gap := not 0 <= now - self._beat_at <= max(2 * self.interval, self._settings.lease_timeout / 2):
            self._in_touch_since, self._swept_at = now, -math.inf
        self._beat_at = now
        return gap

    def pause(self) -> float:
        """How long to wait before the next beat."""
        until_rescue = self._in_touch_since + IN_TOUCH_BEFORE_RESCUE - self._beat_at
        return min(self.interval, until_rescue + 0.01) if until_rescue > 0 else self.interval

    def chores(self) -> bool:
        """Do a batch of each. True if more are waiting."""
        may_rescue = self._beat_at - self._in_touch_since >= IN_TOUCH_BEFORE_RESCUE
        more = may_rescue and self._rescuer.rescue(within=2 * self.interval)
        if self._beat_at - self._swept_at >= SWEEP_INTERVAL:
            self._rescuer.look_for_restart()
            if self._store.sweep(self._settings.retention):
                return True
            self._swept_at = self._beat_at
        if self._beat_at - self._measured_at >= BACKLOG_INTERVAL:
            if jobs := sum(each.jobs for each in self._store.backlog()):
                self._store.add_totals(totals.of_backlog(jobs))
            self._measured_at = self._beat_at
        return more
