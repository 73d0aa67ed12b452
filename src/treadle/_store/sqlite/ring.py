"""The order in which ready jobs are offered: queues take turns, and tenants take turns within each."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from itertools import chain, takewhile
from typing import Any

from treadle._store.sqlite.database import Transaction
from treadle._store.sqlite.rows import CLAIMED, names, seek

Row = tuple[Any, ...]

_READY = "treadle_jobs INDEXED BY treadle_ready WHERE state = 'pending' AND worker IS NULL AND parked_on IS NULL"
_NEXT_QUEUE = seek("queue", _READY)
_NEXT_TENANT = seek("tenant", f"{_READY} AND queue = ?")
_JOBS = (
    f"SELECT {CLAIMED}, seq, holdable FROM {_READY} AND queue = ? AND tenant = ? ORDER BY priority DESC, run_at, seq"
)


class Ring:
    """Remembers whose turn it was. Each step is one seek in the ready index, and rows are read as they are used."""

    def __init__(self) -> None:
        self._last_queue = ""
        self._last_tenants: dict[str, str] = {}

    def served(self, queue: str, tenant: str) -> None:
        self._last_queue = queue
        self._last_tenants[queue] = tenant

    def rows(self, tx: Transaction, cursors: ExitStack, only: Iterable[str] | None, paused: set[str]) -> Iterator[Row]:
        """A `Claimed`'s fields, then `seq` and `holdable`. Close `cursors` before changing any of those rows."""
        if only is None:
            queues: Iterable[str] = _around(tx, _NEXT_QUEUE, self._last_queue)
        else:
            queues = sorted(set(only), key=lambda queue: (queue <= self._last_queue, queue))
        return _in_turns(self._rows_of(tx, cursors, queue) for queue in queues if queue not in paused)

    def _rows_of(self, tx: Transaction, cursors: ExitStack, queue: str) -> Iterator[Row]:
        tenants = _around(tx, _NEXT_TENANT, self._last_tenants.get(queue, ""), queue)
        return _in_turns(cursors.enter_context(closing(tx.execute(_JOBS, queue, tenant))) for tenant in tenants)


def _around(tx: Transaction, next_sql: str, last: str, *within: str) -> Iterator[str]:
    """Every distinct name once: those after `last`, then from the start up to it."""
    seen = set()
    start = takewhile(lambda name: name <= last, names(tx, next_sql, *within)) if last else ()
    for name in chain(names(tx, next_sql, *within, after=last), start):
        if name not in seen:  # Damaged names can read alike, and a job must not be offered twice.
            seen.add(name)
            yield name


def _in_turns(lines: Iterable[Iterator[Row]]) -> Iterator[Row]:
    waiting: deque[Iterator[Row]] = deque()
    for line in lines:
        if row := next(line, None):
            waiting.append(line)
            yield row
    while len(waiting) > 1:
        line = waiting.popleft()
        if row := next(line, None):
            waiting.append(line)
            yield row
    for line in waiting:
        yield from line
