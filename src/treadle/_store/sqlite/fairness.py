"""The order in which a claim reads pending jobs: queues take turns, and so do the tenants within each (F1 to F4)."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, groupby, islice, takewhile
from operator import attrgetter

from treadle._model.records import Claimed, ClaimRequest
from treadle._store.sqlite.codec import CLAIMED, Row, distinct_names, next_name_sql
from treadle._store.sqlite.database import Transaction
from treadle._store.sqlite.tenants import Share, Shares

READY = "treadle_jobs INDEXED BY treadle_ready WHERE state = 'pending' AND worker IS NULL AND parked_on IS NULL"
IN_ORDER = "ORDER BY priority DESC, run_at, seq"


@dataclass(slots=True)
class Turn:
    """The tenant that was served last, and how many more jobs it may have. A turn that has begun never grows."""

    tenant: str = ""
    left: int = 0

    def serve(self, tenant: str, length: int, jobs: int = 1) -> None:
        if tenant != self.tenant:
            self.tenant, self.left = tenant, length
        self.left = max(min(self.left, length) - jobs, 0)


class TenantLists:
    """Reads a range of an index that holds a list of jobs for each tenant, such as the ready lists of one queue."""

    def __init__(self, columns: str, source: str) -> None:
        self.next_tenant = next_name_sql("tenant", source)
        self.page = f"SELECT {columns} FROM {source} AND tenant = ? {IN_ORDER} LIMIT ? OFFSET ?"

    def rows(
        self, tx: Transaction, within: tuple[str, ...], turn: Turn, shares: Shares, wanted: int, stride: int = 1
    ) -> Iterator[Row]:
        """Yield the rest of `turn` and then whole turns, skipping full tenants. `wanted` only sizes the pages."""

        def open_list(tenant: str) -> tuple[Iterator[Row], int]:
            share = shares[tenant]
            rows = self._read_pages(tx, (*within, tenant), share.weight * stride, wanted)
            return rows if share.room is None else _while_room(rows, share), share.weight * stride

        current, length = open_list(turn.tenant) if turn.tenant else (iter(()), 0)
        tenants = _rotated_names(tx, self.next_tenant, turn.tenant, *within)
        lists = ((current, length) if tenant == turn.tenant else open_list(tenant) for tenant in tenants)
        return chain(islice(current, min(turn.left, length)), _round_robin(lists))

    def _read_pages(self, tx: Transaction, within: tuple[str, ...], size: int, wanted: int) -> Iterator[Row]:
        # We read growing pages, because an open cursor for each tenant would need the statement compiled each time.
        start = 0
        while True:
            size = min(size, wanted - start if start < wanted else start)
            page = tx.execute(self.page, *within, size, start).fetchall()
            yield from page
            if len(page) < size:
                return
            start, size = start + size, 2 * size


_NEXT_QUEUE = next_name_sql("queue", READY)
_READY_LISTS = TenantLists(f"{CLAIMED}, seq, holdable, CAST(limit_key AS TEXT)", f"{READY} AND queue = ?")


class Fairness:
    """Remembers whose turn it is from one claim of a handle to the next."""

    def __init__(self) -> None:
        self._last_queue = ""
        self.turns: defaultdict[str, Turn] = defaultdict(Turn)

    def advance(self, jobs: Iterable[Claimed], shares: Shares, stride: int) -> None:
        for (queue, tenant), run in groupby(jobs, attrgetter("queue", "tenant")):
            self._last_queue = queue
            self.turns[queue].serve(tenant, shares[tenant].weight * stride, len(list(run)))

    def rows(self, tx: Transaction, request: ClaimRequest, paused: set[str], shares: Shares) -> Iterator[Row]:
        """Yield each ready job as `Claimed`'s fields, `seq`, `holdable` and `limit_key`. None may change meanwhile."""
        if request.queues is None:
            queues: Iterable[str] = _rotated_names(tx, _NEXT_QUEUE, self._last_queue)
        else:
            queues = sorted(set(request.queues), key=lambda queue: (queue <= self._last_queue, queue))
        return _round_robin(
            (_READY_LISTS.rows(tx, (queue,), self.turns[queue], shares, request.wanted, request.stride), 1)
            for queue in queues
            if queue not in paused
        )


def _rotated_names(tx: Transaction, next_sql: str, last: str, *within: str) -> Iterator[str]:
    """Yield every distinct name once: first those after `last`, and then the others from the start."""
    seen = set()
    start = takewhile(lambda name: name <= last, distinct_names(tx, next_sql, *within)) if last else ()
    for name in chain(distinct_names(tx, next_sql, *within, after=last), start):
        if name not in seen:  # Two damaged names can decode to the same text, and no job may be read twice.
            seen.add(name)
            yield name


def _while_room(rows: Iterator[Row], share: Share) -> Iterator[Row]:
    while share.room and (row := next(rows, None)):
        yield row


def _round_robin(lists: Iterable[tuple[Iterator[Row], int]]) -> Iterator[Row]:
    """Interleave lists, each given with the length of its turn. No list is read before its first turn."""
    waiting: deque[tuple[Iterator[Row], int]] = deque()

    def later_turns() -> Iterator[tuple[Iterator[Row], int]]:
        while len(waiting) > 1:
            yield waiting.popleft()

    for rows, length in chain(lists, later_turns()):
        taken = 0
        for row in islice(rows, length):
            taken += 1
            yield row
        if taken == length:
            waiting.append((rows, length))
    for rows, _ in waiting:
        yield from rows
