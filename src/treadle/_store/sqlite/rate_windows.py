"""Sliding windows: the claims under a rate, and what a tenant has submitted in the last minute."""

from typing import Literal

from treadle._store.sqlite.database import Transaction

_INSIDE = "treadle_spent WHERE kind = ? AND name = ? AND at > ?"
_FIRST = f"SELECT total - amount FROM {_INSIDE} ORDER BY at, total LIMIT 1"
_LAST = "SELECT at, total FROM treadle_spent WHERE kind = ? AND name = ? ORDER BY at DESC, total DESC LIMIT 1"
_REACHING = f"SELECT at FROM {_INSIDE} AND total >= ? ORDER BY at, total LIMIT 1"
_TICK = 0.001  # Of the store's clock.


class Window:
    """What has been spent in the last `seconds`. Reading it costs the same however much that is."""

    def __init__(self, tx: Transaction, kind: Literal["rate", "minute"], name: str, seconds: float) -> None:
        self._tx, self._whose, self._seconds = tx, (kind, name), seconds
        last_at, total = tx.execute(_LAST, *self._whose).fetchone() or (0, 0)
        self._at: float = max(last_at, tx.now)  # The totals have to stay in order when the clock is set back.
        self._total: int = total
        before = tx.value(_FIRST, *self._whose, tx.now - seconds) if total else None
        self.count: int = 0 if before is None else total - before

    def spend(self, amount: int) -> None:
        self.count += amount
        self._total += amount
        row = *self._whose, self._at, amount, self._total, self._at + self._seconds
        self._tx.execute("INSERT INTO treadle_spent VALUES (?, ?, ?, ?, ?, ?)", *row)

    def falls_to(self, count: int) -> float:
        """When it will be down to a count that is below the present one."""
        at: float = self._tx.value(_REACHING, *self._whose, self._tx.now - self._seconds, self._total - count)
        return max(at + self._seconds, self._tx.now + _TICK)  # Rounding must not make it the present.
