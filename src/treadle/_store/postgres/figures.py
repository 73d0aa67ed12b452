"""What dashboards and metrics read, and why jobs wait."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from treadle._model.records import Blocker, Cause, Count, LimitRule, LimitUse, State
from treadle._store.postgres.codec import FLOAT, TEXT, array
from treadle._store.postgres.database import Database
from treadle._store.postgres.inserting import encode
from treadle._store.protocol import BATCH

_COUNTS = """
SELECT queue, task, state::text, sum(jobs)::bigint FROM treadle.counts {}
GROUP BY queue, task, state HAVING sum(jobs) > 0
"""
_DEAD_ALIKE = """
SELECT cause, finished_at FROM treadle.jobs
WHERE cause IS NOT NULL AND cause_hash = dead.cause_hash AND task = dead.task AND tenant = dead.tenant
"""
_CAUSES = f"""
SELECT task, last.cause, sum(jobs)::bigint, min(first.finished_at), max(last.finished_at)
FROM (
    SELECT tenant, task, cause_hash, sum(jobs) AS jobs FROM treadle.counts
    WHERE state = 'dead' AND (tenant = $1 OR $1 IS NULL) GROUP BY 1, 2, 3 HAVING sum(jobs) > 0
) AS dead,
    LATERAL ({_DEAD_ALIKE} ORDER BY finished_at LIMIT 1) AS first,
    LATERAL ({_DEAD_ALIKE} ORDER BY finished_at DESC LIMIT 1) AS last
GROUP BY 1, 2 ORDER BY 5 DESC LIMIT {BATCH}
"""
_MINUTES = "SELECT * FROM treadle.figures WHERE minute >= floor($1::float8 / 60) * 60 AND minute < 'infinity'"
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
_LIMIT_USE = """
SELECT key, running, rate_opens_at, held_until
FROM treadle.now(), jsonb_each($1::json::jsonb), treadle.limit_use(key, value, now)
"""


def counts(db: Database, tenant: str | None) -> list[Count]:
    if tenant is None:
        rows = db.query(_COUNTS.format(""))
    else:
        rows = db.query(_COUNTS.format("WHERE tenant = $1"), tenant.encode())
    return [Count(queue, task, State(state), jobs) for queue, task, state, jobs in rows]


def causes(db: Database, tenant: str | None) -> list[Cause]:
    return [Cause(*row) for row in db.query(_CAUSES, None if tenant is None else tenant.encode())]


def minutes(db: Database, since: float) -> dict[float, dict[str, float]]:
    found: defaultdict[float, dict[str, float]] = defaultdict(dict)
    for minute, name, value in db.query(_MINUTES, FLOAT.encode(since)):
        found[minute][name] = value
    return dict(found)


def blockers(db: Database, ids: Sequence[str]) -> dict[str, Blocker]:
    rows = db.query(_BLOCKERS, array(TEXT, ids))
    return {job_id: Blocker(upstream, State(state), remaining) for job_id, upstream, state, remaining in rows}


def lost_upstream(db: Database, ids: Sequence[str]) -> dict[str, list[str]]:
    return {job_id: lost for job_id, lost in db.query(_LOST_UPSTREAM, array(TEXT, ids)) if lost}


def limit_use(db: Database, rules: Mapping[str, LimitRule]) -> dict[str, LimitUse]:
    return {key: LimitUse(*use) for key, *use in db.query(_LIMIT_USE, encode(dict(rules)))}
