"""A worker's claims, which it asks for with every heartbeat.

Under an old snapshot the index keeps an entry for each claim that has ended: reading 200,000 took 68 ms. So each look
starts at the oldest transaction that made a live claim, or was still open, at the look before.
"""

from treadle._model.records import Claim
from treadle._store.postgres.codec import FLOAT
from treadle._store.postgres.database import Database

# After a failover, transaction ids may have gone backwards. So they may when the server recovers from the crash of one
# of its processes, which leaves this time as it was and shows only as a failed connection.
_SERVER = "date_part('epoch', pg_postmaster_start_time())"
_HORIZON = f"SELECT pg_snapshot_xmin(pg_current_snapshot())::text, {_SERVER}"
_CLAIMS = f"""
SELECT id, token, queue, revoked, moved_by::text FROM treadle.jobs
WHERE worker = $1 AND moved_by >= CASE WHEN $3 = {_SERVER} THEN $2::text::xid8 ELSE '0' END
"""
_ALL_CLAIMS = "SELECT id, token, queue, revoked FROM treadle.jobs WHERE worker IS NOT NULL"


class Auditor:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._last_look = (("", 0), 0, 0.0)  # The worker and the failures so far, where to start, and on which server.

    def claims(self, worker: str | None) -> list[Claim]:
        if worker is None:
            return [Claim(*row) for row in self._db.query(_ALL_CLAIMS)]
        occasion = worker, self._db.failures
        last_occasion, start, server = self._last_look
        parameters = worker.encode(), b"%d" % (start if occasion == last_occasion else 0), FLOAT.encode(server)
        [(horizon, server)], rows = self._db.run(self._db.statement(_HORIZON), self._db.statement(_CLAIMS, *parameters))
        self._last_look = occasion, min(map(int, [horizon, *(row[-1] for row in rows)])), server
        return [Claim(*row[:-1]) for row in rows]
