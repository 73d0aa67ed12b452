"""Jobs that a claim set aside because its worker did not know their task (C7)."""

from collections.abc import Callable, Iterator
from itertools import islice

from treadle._model.records import ClaimRequest
from treadle._store.sqlite.codec import LISTED, as_list, distinct_names, next_name_sql
from treadle._store.sqlite.database import Transaction
from treadle._store.sqlite.fairness import Fairness, TenantLists
from treadle._store.sqlite.tenants import Shares

UNKNOWN = "treadle_jobs INDEXED BY treadle_unknown WHERE parked_on = 'task'"
_NEXT_TASK = next_name_sql("task", UNKNOWN)
_NEXT_QUEUE = next_name_sql("queue", f"{UNKNOWN} AND task = ?")
_LISTS = TenantLists("seq", f"{UNKNOWN} AND task = ? AND queue = ?")
_MAKE_READY = f"UPDATE treadle_jobs SET parked_on = NULL WHERE seq IN {LISTED}"


def tasks(tx: Transaction) -> Iterator[str]:
    return distinct_names(tx, _NEXT_TASK)


def take_back(
    tx: Transaction, request: ClaimRequest, serves: Callable[[str], bool], fairness: Fairness, shares: Shares
) -> bool:
    """Make ready only what this claim can use, since other workers would set the rest aside. True if more are left."""
    wanted, more = request.wanted, False
    for task in request.tasks.intersection(tasks(tx)):
        for queue in list(filter(serves, distinct_names(tx, _NEXT_QUEUE, task))):
            rows = _LISTS.rows(tx, (task, queue), fairness.turns[queue], shares, wanted, request.stride)
            more |= tx.execute(_MAKE_READY, as_list(seq for (seq,) in islice(rows, wanted))).rowcount == wanted
    return more
