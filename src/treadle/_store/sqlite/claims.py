"""Writing the claims of the jobs that a worker is to run."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from treadle._model.records import ORDERED, ClaimRequest
from treadle._store.sqlite import changes, prefetches
from treadle._store.sqlite.changes import THESE, Category
from treadle._store.sqlite.codec import as_list
from treadle._store.sqlite.database import Transaction
from treadle._store.sqlite.ready_lists import Candidate

Kind = tuple[str, str, str, int, str | None, bool]  # Tenant, queue, task, `submitted`, limit key and `is_plain`.
Rows = Mapping[Kind, list[int]]

# OR FAIL spares SQLite a copy of each page for undoing the one statement. An error undoes the whole transaction anyway.
_CLAIM = "UPDATE OR FAIL treadle_jobs SET worker = ?, token = ?, lent = ?, progress = NULL"
_START = f"{_CLAIM}, state = 'running', started_at = ?, unique_key = NULL WHERE {THESE}"
_PREFETCH = f"{_CLAIM} WHERE {THESE}"


def sort(jobs: Iterable[Candidate]) -> Rows:
    rows = defaultdict(list)
    for each in jobs:
        job = each.job
        rows[job.tenant, job.queue, job.task, each.submitted, each.limit_key, each.is_plain].append(each.seq)
    return rows


def write(tx: Transaction, request: ClaimRequest, started: Rows, prefetched: Rows, lent: Rows) -> None:
    moved = Counter[Category]()
    for taken, state, place in (
        (started, "running", "claimed"),
        (prefetched, "pending", "claimed"),
        (lent, "pending", "lent"),
    ):
        every, plain = list[int](), []
        for (tenant, queue, task, submitted, key, is_plain), rows in taken.items():
            key = None if key and key.startswith(ORDERED) else key
            moved[Category(tenant, "ready", queue, task, "pending", submitted, key)] -= len(rows)
            moved[Category(tenant, place, queue, task, state, submitted, key)] += len(rows)
            every += rows
            if is_plain:
                plain.append(rows)
        owner = request.worker, request.token, place == "lent"
        if every and state == "running":
            tx.execute(_START, *owner, tx.now, as_list(every))
        elif others := set(every).difference(*prefetches.claim(tx, plain, owner)):
            tx.execute(_PREFETCH, *owner, as_list(others))
    changes.record(tx, moved)
