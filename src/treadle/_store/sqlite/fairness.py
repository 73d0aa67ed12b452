"""The order in which pending jobs are met: queues take turns, and tenants take turns within each."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, groupby, islice, takewhile
from operator import attrgetter
from typing import Any

from treadle._model.records import Claimed, ClaimRequest
from treadle._store.sqlite.codec import CLAIMED, names, seek
from treadle._store.sqlite.database import Transaction
from treadle._store.sqlite.tenants import Share, Shares

Row = tuple[Any, ...]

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


class Lines:
    """A stretch of an index that holds a line of jobs for each tenant. Each step through it is one seek."""

    def __init__(self, columns: str, source: str) -> None:
        self.next_tenant = seek("tenant", source)
        self.page = f"SELECT {columns} FROM {source} AND tenant = ? {IN_ORDER} LIMIT ? OFFSET ?"

    def rows(
        self, tx: Transaction, within: tuple[str, ...], turn: Turn, shares: Shares, wanted: int, stride: int = 1
    ) -> Iterator[Row]:
        """The rest of `turn` and then whole turns, but for tenants that are full. `wanted` is only a hint."""

        def line(tenant: str) -> tuple[Iterator[Row], int]:
            share = shares[tenant]
            rows = self._line(tx, (*within, tenant), share.weight * stride, wanted)
            return rows if share.room is None else _while_room(rows, share), share.weight * stride

        current, length = line(turn.tenant) if turn.tenant else (iter(()), 0)
        tenants = _around(tx, self.next_tenant, turn.tenant, *within)
        lines = ((current, length) if tenant == turn.tenant else line(tenant) for tenant in tenants)
        return chain(islice(current, min(turn.left, length)), _in_turns(lines))

    def _line(self, tx: Transaction, within: tuple[str, ...], size: int, wanted: int) -> Iterator[Row]:
        # In growing pages. A cursor that stayed open for each tenant would need its statement compiled anew.
        start = 0
        while True:
            size = min(size, wanted - start if start < wanted else start)
            page = tx.execute(self.page, *within, size, start).fetchall()
            yield from page
            if len(page) < size:
                return
            start, size = start + size, 2 * size


_NEXT_QUEUE = seek("queue", READY)
_READY_LINES = Lines(f"{CLAIMED}, seq, holdable, CAST(limit_key AS TEXT)", f"{READY} AND queue = ?")


class Ring:
    """Remembers whose turn it is at the ready index."""

    def __init__(self) -> None:
        self._last_queue = ""
        self.turns: defaultdict[str, Turn] = defaultdict(Turn)

    def served(self, jobs: Iterable[Claimed], shares: Shares, stride: int) -> None:
        for (queue, tenant), run in groupby(jobs, attrgetter("queue", "tenant")):
            self._last_queue = queue
            self.turns[queue].serve(tenant, shares[tenant].weight * stride, len(list(run)))

    def rows(self, tx: Transaction, request: ClaimRequest, paused: set[str], shares: Shares) -> Iterator[Row]:
        """A `Claimed`'s fields, then `seq`, `holdable` and `limit_key`. No job may change while they are read."""
        if request.queues is None:
            queues: Iterable[str] = _around(tx, _NEXT_QUEUE, self._last_queue)
        else:
            queues = sorted(set(request.queues), key=lambda queue: (queue <= self._last_queue, queue))
        wanted = request.slots + request.prefetch
        return _in_turns(
            (_READY_LINES.rows(tx, (queue,), self.turns[queue], shares, wanted, request.stride), 1)
            for queue in queues
            if queue not in paused
        )


def _around(tx: Transaction, next_sql: str, last: str, *within: str) -> Iterator[str]:
    """Every distinct name once: those after `last`, then from the start up to it."""
    seen = set()
    start = takewhile(lambda name: name <= last, names(tx, next_sql, *within)) if last else ()
    for name in chain(names(tx, next_sql, *within, after=last), start):
        if name not in seen:  # Damaged names can read alike, and a job must not be offered twice.
            seen.add(name)
            yield name


def _while_room(rows: Iterator[Row], share: Share) -> Iterator[Row]:
    while share.room and (row := next(rows, None)):
        yield row


def _in_turns(lines: Iterable[tuple[Iterator[Row], int]]) -> Iterator[Row]:
    """From lines with the length of their turns. None is opened before its first turn."""
    waiting: deque[tuple[Iterator[Row], int]] = deque()

    def again() -> Iterator[tuple[Iterator[Row], int]]:
        while len(waiting) > 1:
            yield waiting.popleft()

    for line, length in chain(lines, again()):
        taken = 0
        for row in islice(line, length):
            taken += 1
            yield row
        if taken == length:
            waiting.append((line, length))
    for line, _ in waiting:
        yield from line
