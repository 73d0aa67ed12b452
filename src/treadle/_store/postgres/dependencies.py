"""Reading what dependents wait for. The server's function `follow_up` is what unblocks or cancels them."""

from collections.abc import Sequence

from treadle._model.records import Blocker, State
from treadle._store.postgres.codec import TEXT, array
from treadle._store.postgres.database import Database

_LOST_UPSTREAM = """
SELECT id, ARRAY(
    SELECT upstream FROM treadle.awaited(id, false) AS its
    WHERE its.state IS NULL OR its.state = 'cancelled' ORDER BY position
)
FROM treadle.jobs WHERE id = ANY ($1) AND state::text = 'cancelled' AND waits_at IS NOT NULL AND NOT allow_failed
"""
_BLOCKERS = """
SELECT id, blocker.* FROM treadle.jobs, LATERAL (
    SELECT upstream, state::text, count(*) OVER () FROM treadle.awaited(id, allow_failed)
    WHERE state <> 'cancelled' ORDER BY state = 'dead' DESC, position LIMIT 1
) AS blocker
WHERE id = ANY ($1) AND jobs.state::text = 'blocked'
"""


def blockers(db: Database, ids: Sequence[str]) -> dict[str, Blocker]:
    rows = db.query(_BLOCKERS, array(TEXT, ids))
    return {job_id: Blocker(upstream, State(state), remaining) for job_id, upstream, state, remaining in rows}


def lost_upstream(db: Database, ids: Sequence[str]) -> dict[str, list[str]]:
    return {job_id: lost for job_id, lost in db.query(_LOST_UPSTREAM, array(TEXT, ids)) if lost}


def upstream(db: Database, id: str) -> list[str]:
    sql = "SELECT ARRAY(SELECT upstream FROM treadle.edges WHERE dependent = $1 ORDER BY position)"
    return list(db.query(sql, id.encode())[0][0])
