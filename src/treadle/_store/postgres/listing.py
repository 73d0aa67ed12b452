"""Finding and counting jobs without scanning them."""

from treadle._store.postgres.database import Database
from treadle._store.postgres.wire import BIGINT, TEXT, Row, array
from treadle._store.records import DEFAULT, Filter, State

# Written so that no index can serve them, which leaves the planner the one that is meant.
_COUNTED = """
(queue = $1 OR $1 IS NULL) AND (tenant = $2 OR $2 IS NULL) AND (task = $3 OR $3 IS NULL) AND state::text = ANY ($4)
AND (cause_hash = hashtextextended($5, 0) OR $5::text IS NULL)
"""
# The server must be told the type of a parameter that only one source uses.
_MATCHES = f"""
{_COUNTED} AND (group_name = $6 OR $6 IS NULL) AND (idempotency_key = $7 OR $7 IS NULL) AND ($8::text IS NULL OR true)
"""
# Each source selects `seq`, `id` and `state`, of at most $10 jobs in each stretch.
# The listing indexes leave out claimed jobs, which are few and have an index of their own.
_IN_STRETCHES = f"""
SELECT found.* FROM (
    SELECT {{stretch}} FROM treadle.counts WHERE {_COUNTED} GROUP BY {{stretch}} HAVING sum(jobs) > 0
) AS stretch, LATERAL (
    SELECT seq, id, state FROM treadle.jobs
    WHERE {{within}} AND state = stretch.state AND seq < $9 AND worker IS NULL AND {_MATCHES}
    ORDER BY seq DESC LIMIT $10
) AS found
UNION ALL SELECT seq, id, state FROM treadle.jobs WHERE worker IS NOT NULL AND seq < $9 AND {_MATCHES}
"""
_BY_GROUP = _IN_STRETCHES.format(stretch="state", within="group_name = $6")
_BY_TENANT = _IN_STRETCHES.format(stretch="state", within="tenant = $2 AND tenant <> 'default'")
_BY_STATE = _IN_STRETCHES.format(
    stretch="state, queue, task, cause_hash",
    within="queue = stretch.queue AND task = stretch.task AND cause_hash = stretch.cause_hash",
)
_BY_KEY = f"""
SELECT seq, id, state FROM treadle.jobs, substr(treadle.digest('', '', $7), 1, 8) AS start
WHERE idempotency_digest BETWEEN start AND start || decode(repeat('ff', 24), 'hex') AND seq < $9 AND {_MATCHES}
ORDER BY seq DESC LIMIT $10
"""
_BY_UPSTREAM = f"""
SELECT edges.seq, id, state FROM treadle.edges JOIN treadle.jobs ON id = ANY (ARRAY[dependent])
WHERE upstream = $8 AND edges.seq < $9 AND {_MATCHES} ORDER BY edges.seq DESC LIMIT $10
"""
_KEPT = f"SELECT state::text, sum(jobs)::bigint FROM treadle.counts WHERE {_COUNTED} GROUP BY 1 HAVING sum(jobs) > 0"
_LAST = 2**63 - 1


def find(db: Database, where: Filter, limit: int, before: int | None) -> list[Row]:
    """Merge the newest jobs of each stretch of an index that is in order of insertion. The counts say which exist."""
    sql = f"SELECT seq, id FROM ({_source(where)}) AS job ORDER BY seq DESC LIMIT $10"
    position = _LAST if before is None else min(before, _LAST)
    return db.query(sql, *_parameters(where), BIGINT.encode(position), BIGINT.encode(limit))


def tally(db: Database, where: Filter) -> dict[State, int]:
    if where.group is None and where.idempotency_key is None and where.after is None:
        rows = db.query(_KEPT, *_parameters(where)[:5])
    else:
        sql = f"SELECT state::text, count(*) FROM ({_source(where)}) AS job GROUP BY 1"
        rows = db.query(sql, *_parameters(where), BIGINT.encode(_LAST), None)
    return {State(state): jobs for state, jobs in rows}


def _source(where: Filter) -> str:
    if where.after is not None:
        return _BY_UPSTREAM
    if where.idempotency_key is not None:
        return _BY_KEY
    if where.group is not None:
        return _BY_GROUP
    return _BY_STATE if where.tenant in (None, DEFAULT) else _BY_TENANT


def _parameters(where: Filter) -> list[bytes | None]:
    names = where.queue, where.tenant, where.task, where.cause, where.group, where.idempotency_key, where.after
    values = [None if name is None else name.encode() for name in names]
    return [*values[:3], array(TEXT, where.states), *values[3:]]
