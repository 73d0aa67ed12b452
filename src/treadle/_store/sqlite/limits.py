"""How much room a limit key has (L1), and the sliding windows that count rates and quotas."""

import sys
from collections.abc import Mapping
from typing import Literal

from treadle._model.records import LimitRule, LimitUse
from treadle._store.sqlite.database import Transaction

_USE = """
SELECT (SELECT count(*) FROM treadle_jobs INDEXED BY treadle_holders WHERE limit_key = ? AND worker IS NOT NULL),
    (SELECT ends_at FROM treadle_holds WHERE limit_key = ? AND ends_at > ?)
"""
_HOLD = """
INSERT INTO treadle_holds SELECT limit_key, ? FROM treadle_jobs WHERE id = ? AND limit_key IS NOT NULL
ON CONFLICT (limit_key) DO UPDATE SET ends_at = max(ends_at, excluded.ends_at)
"""
_INSIDE = "treadle_spent WHERE kind = ? AND name = ? AND at > ?"
_FIRST = f"SELECT total - amount FROM {_INSIDE} ORDER BY at, total LIMIT 1"
_LAST = "SELECT at, total FROM treadle_spent WHERE kind = ? AND name = ? ORDER BY at DESC, total DESC LIMIT 1"
_REACHING = f"SELECT at FROM {_INSIDE} AND total >= ? ORDER BY at, total LIMIT 1"
_CLOCK_RESOLUTION = 0.001


class Window:
    """A count over the last `seconds`. Rows hold running totals, so reading it costs the same however high it is."""

    def __init__(self, tx: Transaction, kind: Literal["rate", "minute"], name: str, seconds: float) -> None:
        self._tx, self._key, self._seconds = tx, (kind, name), seconds
        last_at, total = tx.execute(_LAST, *self._key).fetchone() or (0, 0)
        self._at: float = max(last_at, tx.now)  # The totals have to stay in order when the clock is set back.
        self._total: int = total
        before = tx.value(_FIRST, *self._key, tx.now - seconds) if total else None
        self.count: int = 0 if before is None else total - before

    def add(self, amount: int) -> None:
        self.count += amount
        self._total += amount
        row = *self._key, self._at, amount, self._total, self._at + self._seconds
        self._tx.execute("INSERT INTO treadle_spent VALUES (?, ?, ?, ?, ?, ?)", *row)

    def falls_to(self, count: int) -> float:
        """Return the time at which the count will have fallen to `count`, which must be below the present one."""
        at: float = self._tx.value(_REACHING, *self._key, self._tx.now - self._seconds, self._total - count)
        return max(at + self._seconds, self._tx.now + _CLOCK_RESOLUTION)  # Rounding must not make it the present.


class Limit:
    """The use of one limit key under a rule, within one transaction."""

    def __init__(self, tx: Transaction, key: str, rule: LimitRule) -> None:
        self.rule = rule
        [(self._running, self._held_until)] = tx.execute(_USE, key, key, tx.now)
        self._window = Window(tx, "rate", key, rule.window) if rule.rate else None

    @property
    def room(self) -> int:
        slots: int = sys.maxsize if self.rule.concurrency is None else self.rule.concurrency - self._running
        if self._window and self.rule.rate:
            slots = min(slots, self.rule.rate - self._window.count)
        return 0 if self._held_until else max(slots, 0)

    def count_claim(self) -> None:
        self._running += 1
        if self._window:
            self._window.add(1)

    def use(self) -> LimitUse:
        rate, window = self.rule.rate, self._window
        opens_at = window.falls_to(rate - 1) if rate and window and window.count >= rate else None
        return LimitUse(self._running, opens_at, self._held_until)

    def opens_at(self) -> float | None:
        """Return when this full key will have room, or None if a claim has to end first."""
        if self.rule.concurrency is not None and self._running >= self.rule.concurrency:
            return None
        use = self.use()
        return max(use.rate_opens_at or 0, use.held_until or 0)


def use(tx: Transaction, rules: Mapping[str, LimitRule]) -> dict[str, LimitUse]:
    return {key: Limit(tx, key, rule).use() for key, rule in rules.items()}


def hold(tx: Transaction, job_id: str, seconds: float) -> None:
    tx.execute(_HOLD, tx.now + seconds, job_id)
