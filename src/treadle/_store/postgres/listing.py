"""Finding jobs without scanning them."""

from treadle._store.postgres.database import Database
from treadle._store.postgres.wire import BIGINT, TEXT, Row, array
from treadle._store.records import DEFAULT, Filter

# Written so that no index can serve them, which leaves the planner the one that is meant.
_MATCHES = """
(queue = $1 OR $1 IS NULL) AND (tenant = $2 OR $2 IS NULL) AND (task = $3 OR $3 IS NULL) AND state::text = ANY ($4)
"""
_FOUND = f"{_MATCHES} AND (group_name = $5 OR $5 IS NULL)"
# The listing indexes leave out claimed jobs, which are few and have an index of their own.
_FIND = f"""
SELECT newest.* FROM (
    SELECT {{stretch}} FROM treadle.counts WHERE {_MATCHES} GROUP BY {{stretch}} HAVING sum(jobs) > 0
) AS stretch, LATERAL (
    SELECT seq, id FROM treadle.jobs
    WHERE {{within}} AND state = stretch.state AND seq < $6 AND worker IS NULL AND {_FOUND} ORDER BY seq DESC LIMIT $7
) AS newest
UNION ALL SELECT seq, id FROM treadle.jobs WHERE worker IS NOT NULL AND seq < $6 AND {_FOUND}
ORDER BY seq DESC LIMIT $7
"""
_BY_GROUP = _FIND.format(stretch="state", within="group_name = $5")
_BY_TENANT = _FIND.format(stretch="state", within="tenant = $2 AND tenant <> 'default'")
_BY_STATE = _FIND.format(stretch="state, queue, task", within="queue = stretch.queue AND task = stretch.task")


def find(db: Database, where: Filter, limit: int, before: int | None) -> list[Row]:
    """Merge the newest jobs of each stretch of an index that is in order of insertion. The counts say which exist."""
    sql = _BY_GROUP if where.group is not None else _BY_STATE if where.tenant in (None, DEFAULT) else _BY_TENANT
    queue, tenant, task, group = (
        None if name is None else name.encode() for name in (where.queue, where.tenant, where.task, where.group)
    )
    position = BIGINT.encode(2**63 - 1 if before is None else min(before, 2**63 - 1))
    return db.query(sql, queue, tenant, task, array(TEXT, where.states), group, position, BIGINT.encode(limit))
