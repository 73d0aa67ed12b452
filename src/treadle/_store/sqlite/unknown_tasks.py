"""Jobs that are parked because a worker did not know their task."""

from collections.abc import Callable, Iterator
from itertools import islice

from treadle._model.records import ClaimRequest
from treadle._store.sqlite.codec import LISTED, as_list, names, seek
from treadle._store.sqlite.database import Transaction
from treadle._store.sqlite.fairness import Lines, Ring
from treadle._store.sqlite.tenants import Shares

UNKNOWN = "treadle_jobs INDEXED BY treadle_unknown WHERE parked_on = 'task'"
_NEXT_TASK = seek("task", UNKNOWN)
_NEXT_QUEUE = seek("queue", f"{UNKNOWN} AND task = ?")
_LINES = Lines("seq", f"{UNKNOWN} AND task = ? AND queue = ?")
_UNPARK = f"UPDATE treadle_jobs SET parked_on = NULL WHERE seq IN {LISTED}"


def tasks(tx: Transaction) -> Iterator[str]:
    return names(tx, _NEXT_TASK)


def take_back(
    tx: Transaction, request: ClaimRequest, serves: Callable[[str], bool], ring: Ring, shares: Shares
) -> bool:
    """Only as many as this claim can use, since other workers would park the rest again. True if more may be left."""
    wanted, more = request.slots + request.prefetch, False
    for task in request.tasks.intersection(tasks(tx)):
        for queue in list(filter(serves, names(tx, _NEXT_QUEUE, task))):
            rows = _LINES.rows(tx, (task, queue), ring.turns[queue], shares, wanted, request.stride)
            more |= tx.execute(_UNPARK, as_list(seq for (seq,) in islice(rows, wanted))).rowcount == wanted
    return more
