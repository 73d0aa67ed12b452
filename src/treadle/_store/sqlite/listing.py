"""Finding jobs without scanning them."""

import heapq

from treadle._store.records import DEFAULT, Filter
from treadle._store.sqlite.database import Transaction
from treadle._store.sqlite.rows import as_list

_PAGE = "SELECT seq, CAST(id AS TEXT) FROM treadle_jobs WHERE seq IN (SELECT value FROM json_each(?)) ORDER BY seq DESC"


def find(tx: Transaction, where: Filter, limit: int, before: int | None) -> list[tuple[int, str]]:
    """Merge the newest jobs of each stretch of an index that is in order of insertion. The counts say which exist."""
    given = {"queue": where.queue, "tenant": where.tenant, "task": where.task}
    equal = {column: value for column, value in given.items() if value is not None}
    stretch: tuple[str, ...] = ("state",)
    if where.group is not None:
        source = "treadle_by_group WHERE"
    elif where.tenant not in (None, DEFAULT):
        source = "treadle_by_tenant WHERE tenant != 'default' AND"
    else:
        source, stretch = "treadle_listing WHERE", ("state", "queue", "task")

    stretches = tx.execute(
        f"SELECT DISTINCT {', '.join(stretch)} FROM treadle_counts "
        f"WHERE {_matching(equal)} jobs > 0 AND state IN (SELECT value FROM json_each(?))",
        *equal.values(),
        as_list(where.states),
    ).fetchall()
    if where.group is not None:
        equal["group_name"] = where.group
    newest: list[int] = []
    for values in stretches:
        match = equal | dict(zip(stretch, values, strict=True))
        sql = f"SELECT seq FROM treadle_jobs INDEXED BY {source} {_matching(match)} seq < ? ORDER BY seq DESC LIMIT ?"
        newest += (seq for (seq,) in tx.execute(sql, *match.values(), 2**63 - 1 if before is None else before, limit))
    page = as_list(heapq.nlargest(limit, newest))
    return tx.execute(_PAGE, page).fetchall()


def _matching(columns: dict[str, str]) -> str:
    return "".join(f"{column} = ? AND " for column in columns)
