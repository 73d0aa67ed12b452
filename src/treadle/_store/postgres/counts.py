"""The counts of jobs that triggers keep, and the totals that workers and servers add up (R5, R16 to R18, M4)."""

from treadle._model.records import Cause, Count, State, Totals
from treadle._store.postgres.codec import FLOAT, as_json
from treadle._store.postgres.database import Database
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


def counts(db: Database, tenant: str | None = None) -> list[Count]:
    if tenant is None:
        rows = db.query(_COUNTS.format(""))
    else:
        rows = db.query(_COUNTS.format("WHERE tenant = $1"), tenant.encode())
    return [Count(queue, task, State(state), jobs) for queue, task, state, jobs in rows]


def causes(db: Database, tenant: str | None = None) -> list[Cause]:
    return [Cause(*row) for row in db.query(_CAUSES, None if tenant is None else tenant.encode())]


def add_totals(db: Database, totals: Totals, /) -> None:
    db.query("SELECT treadle.add_totals($1)::text", as_json(totals))


def lasting_totals(db: Database) -> dict[str, float]:
    return dict(db.query("SELECT name, value FROM treadle.figures WHERE minute = 'infinity'"))


def minutes(db: Database, since: float) -> dict[float, dict[str, float]]:
    found: dict[float, dict[str, float]] = {}
    for minute, name, value in db.query(_MINUTES, FLOAT.encode(since)):
        found.setdefault(minute, {})[name] = value
    return found
