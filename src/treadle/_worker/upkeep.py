"""The lease, and the chores that every worker does for the whole store. There is no leader: each is safe to race."""

import logging
import math
from collections import Counter

from treadle._rules import attempts, totals
from treadle._store.protocol import BATCH, Store
from treadle._store.records import Exchange, WorkerProfile
from treadle.settings import Settings

log = logging.getLogger("treadle.worker")

MAX_BEAT_INTERVAL = 1.0
# After an outage or a sleep every lease may have ended. The others get this long to renew theirs.
IN_TOUCH_BEFORE_RESCUE = 1.5
SWEEP_INTERVAL = 2.0
BACKLOG_INTERVAL = 10.0


class Upkeep:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store, self._settings = store, settings
        self.interval = min(settings.lease_timeout / 4, MAX_BEAT_INTERVAL)
        self._beat_at = self._in_touch_since = self._swept_at = self._measured_at = -math.inf

    def beat(self, profile: WorkerProfile) -> bool:
        """Renew the lease. True if it follows a gap, in which claims may have been refused."""
        now = self._store.heartbeat(profile, self._settings.lease_timeout)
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
        more = self._beat_at - self._in_touch_since >= IN_TOUCH_BEFORE_RESCUE and self._rescue()
        if self._beat_at - self._swept_at >= SWEEP_INTERVAL:
            if self._store.sweep(self._settings.retention):
                return True
            self._swept_at = self._beat_at
        if self._beat_at - self._measured_at >= BACKLOG_INTERVAL:
            if jobs := sum(each.jobs for each in self._store.backlog()):
                self._store.add_totals(totals.of_backlog(jobs))
            self._measured_at = self._beat_at
        return more

    def _rescue(self) -> bool:
        # This process may have been paused since its beat, along with all the others.
        if not (jobs := self._store.abandoned()) or self._store.now() - self._beat_at > 2 * self.interval:
            return False
        refused = set(self._store.exchange(Exchange([attempts.rescue(job, self._beat_at) for job in jobs])).refused)
        rescued = [job for job in jobs if job.id not in refused]
        for worker, count in Counter(job.worker for job in rescued).items():
            log.warning("Worker %s stopped renewing its lease. Jobs rescued: %d", worker, count)
        self._store.add_totals(totals.of_rescues(rescued, self._beat_at))
        return len(jobs) == BATCH
