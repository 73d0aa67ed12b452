"""Listing a worker's claims, which it does at every heartbeat.

While an old snapshot is open, the index keeps an entry for each claim that has ended: reading 200,000 took 68 ms. So a
scan starts at the oldest transaction that, at the previous scan, had made a live claim or was still open.
"""

from treadle._model.records import Claim
from treadle._store.postgres.codec import FLOAT
from treadle._store.postgres.database import Database

# Transaction ids can go backwards after a failover, which changes the server's start time. They also can after one of
# its processes has crashed, which shows only as a failed connection. In both cases a scan starts from zero.
_STARTED_AT = "date_part('epoch', pg_postmaster_start_time())"
_HORIZON = f"SELECT pg_snapshot_xmin(pg_current_snapshot())::text, {_STARTED_AT}"
_CLAIMS = f"""
SELECT id, token, queue, revoked, moved_by::text FROM treadle.jobs
WHERE worker = $1 AND moved_by >= CASE WHEN $3 = {_STARTED_AT} THEN $2::text::xid8 ELSE '0' END
"""
_ALL_CLAIMS = "SELECT id, token, queue, revoked FROM treadle.jobs WHERE worker IS NOT NULL"


class ClaimLister:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._last_scan = (("", 0), 0, 0.0)  # The worker and failure count, where to start, the server's start.

    def claims(self, worker: str | None) -> list[Claim]:
        if worker is None:
            return [Claim(*row) for row in self._db.query(_ALL_CLAIMS)]
        context = worker, self._db.failures
        last_context, start, server = self._last_scan
        parameters = worker.encode(), b"%d" % (start if context == last_context else 0), FLOAT.encode(server)
        [(horizon, server)], rows = self._db.run(self._db.statement(_HORIZON), self._db.statement(_CLAIMS, *parameters))
        self._last_scan = context, min(map(int, [horizon, *(row[-1] for row in rows)])), server
        return [Claim(*row[:-1]) for row in rows]
