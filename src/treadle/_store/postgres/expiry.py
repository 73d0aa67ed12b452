"""Keeping the server's functions from cancelling a job that expires between attempts.

The functions of format 1 cancel every waiting job whose `expires_at` has passed, and a released migration never
changes. So when a job's attempt ends and the job is to wait again, its `expires_at` is multiplied by `SCALE`, which
puts it far beyond any real moment. The functions then leave the job alone, and this module finds it in the same index.
`SCALE` is a power of two, so dividing by it gives back the exact moment.
"""

from collections.abc import Sequence

import msgspec

from treadle._model.records import FINAL, Claimed, ClaimRequest, Settlement
from treadle._store.postgres.codec import TEXT, array
from treadle._store.postgres.database import Database
from treadle._store.protocol import EXPIRED_BATCH

SCALE = 2.0**64
_SCALE = f"{SCALE!r}::float8"
EXPIRES_AT = f"CASE WHEN expires_at >= {_SCALE} THEN expires_at / {_SCALE} ELSE expires_at END"
"""The real moment, as an SQL expression."""

_DEFER = f"""
UPDATE treadle.jobs SET expires_at = expires_at * {_SCALE} WHERE id = ANY (ARRAY(
    SELECT id FROM treadle.jobs WHERE id = ANY ($1) AND token = ANY ($2) AND expires_at < {_SCALE}
    ORDER BY id FOR UPDATE
))
"""
_CLAIMED = ", ".join(EXPIRES_AT if field == "expires_at" else field for field in Claimed.__struct_fields__)
_FETCH = f"""
UPDATE treadle.jobs
SET state = 'pending', parked_on = NULL, worker = $1, token = $2, revoked = false, lent = true, moved_by = DEFAULT
WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM treadle.jobs
    WHERE expires_at BETWEEN {_SCALE} AND (SELECT treadle.now() * {_SCALE})
        AND finished_at IS NULL AND worker IS NULL AND task || '' = ANY ($3)
        AND (SELECT lease_ends_at > treadle.now() FROM treadle.workers WHERE id = $1)
    ORDER BY expires_at LIMIT {EXPIRED_BATCH} FOR UPDATE SKIP LOCKED
))
RETURNING {_CLAIMED}
"""


def defer(db: Database, settlements: Sequence[Settlement]) -> None:
    """Scale the expiry of the jobs that are about to wait again. Nothing is harmed if the settlements never follow."""
    if waiting := [end for end in settlements if end.state not in FINAL and end.history is not None]:
        db.query(_DEFER, array(TEXT, [end.id for end in waiting]), array(TEXT, {end.token for end in waiting}))


def fetch(db: Database, request: ClaimRequest) -> list[Claimed]:
    """Claim some of the jobs that have expired between attempts, wherever they wait."""
    rows = db.query(_FETCH, request.worker.encode(), request.token.encode(), array(TEXT, request.tasks))
    return msgspec.convert(rows, list[Claimed])


def remove_expired(jobs: list[Claimed], now: float) -> list[Claimed]:
    """Give claimed jobs their real expiry. Those for which it has passed are removed from the list, and returned."""
    expired = []
    for job in jobs:
        if job.expires_at is not None and job.expires_at >= SCALE:
            job.expires_at /= SCALE
            if job.expires_at <= now:
                expired.append(job)
    for job in expired:
        jobs.remove(job)
    return expired
