"""How much room a limit key has."""

import sys

from treadle._model.records import KEY_SEPARATOR, LimitRule, LimitUse
from treadle._store.sqlite.database import Transaction
from treadle._store.sqlite.rate_windows import Window

_USE = """
SELECT (SELECT count(*) FROM treadle_jobs INDEXED BY treadle_holders WHERE limit_key = ? AND worker IS NOT NULL),
    (SELECT ends_at FROM treadle_holds WHERE limit_key = ? AND ends_at > ?)
"""
_HOLD = """
INSERT INTO treadle_holds SELECT limit_key, ? FROM treadle_jobs WHERE id = ? AND limit_key IS NOT NULL
ON CONFLICT (limit_key) DO UPDATE SET ends_at = max(ends_at, excluded.ends_at)
"""


class Limit:
    """One key under a rule, as a transaction finds it."""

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

    def take(self) -> None:
        self._running += 1
        if self._window:
            self._window.spend(1)

    def use(self) -> LimitUse:
        rate, window = self.rule.rate, self._window
        opens_at = window.falls_to(rate - 1) if rate and window and window.count >= rate else None
        return LimitUse(self._running, opens_at, self._held_until)

    def opens_at(self) -> float | None:
        """When a key that is full will have room. None if that takes the end of a claim."""
        if self.rule.concurrency is not None and self._running >= self.rule.concurrency:
            return None
        use = self.use()
        return max(use.rate_opens_at or 0, use.held_until or 0)


def key_under(rule: LimitRule, tenant: str, stored: str | None) -> str | None:
    """A job's key. None if only a worker can work it out."""
    if rule.by is None:
        return rule.name
    return stored if stored and stored.startswith(KEY_SEPARATOR.join((rule.name, tenant, ""))) else None


def hold(tx: Transaction, job_id: str, seconds: float) -> None:
    tx.execute(_HOLD, tx.now + seconds, job_id)
