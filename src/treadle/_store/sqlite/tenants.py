"""Tenants' settings, and what counts against them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from treadle._model.records import DEFAULT, TenantRecord, Topic
from treadle._store.sqlite.database import Transaction
from treadle._store.sqlite.rate_windows import Window

_SETTINGS = ("weight", "max_concurrent", "max_per_minute", "max_pending")
_READ = (
    f"SELECT {', '.join(f'CAST({setting} AS INTEGER)' for setting in _SETTINGS)} FROM treadle_tenants WHERE name = ?"
)
# A worker is not forgotten while it has claims. Going by way of the workers spares every claim a second index.
_RUNNING = """
SELECT count(*) FROM treadle_jobs INDEXED BY treadle_claimed
WHERE worker IS NOT NULL AND worker IN (SELECT id FROM treadle_workers) AND tenant = ? AND lent = 0
"""
_WAITING = """
SELECT coalesce(sum(jobs), 0), coalesce(sum(jobs * submitted), 0) FROM treadle_counts
WHERE tenant = ? AND state IN ('scheduled', 'blocked', 'pending', 'retry')
"""
_NAMES = "SELECT name FROM treadle_tenants UNION SELECT CAST(tenant AS TEXT) FROM treadle_counts WHERE jobs > 0"


@dataclass(slots=True)
class Share:
    weight: int
    room: int | None  # For how many more claims, if it has a limit.


class Shares(dict[str, Share]):
    """The share of each tenant that one claim meets."""

    def __init__(self, tx: Transaction, max_concurrent: int | None) -> None:
        self._tx, self._usual = tx, max_concurrent

    def __missing__(self, name: str) -> Share:
        weight, limit, _, _ = settings(self._tx, name)
        if limit is None and name != DEFAULT:
            limit = self._usual
        room = None if limit is None else max(limit - self._tx.value(_RUNNING, name), 0)
        self[name] = share = Share(max(weight or 1, 1), room)
        return share


def settings(tx: Transaction, name: str) -> tuple[int | None, int | None, int | None, int | None]:
    return tx.execute(_READ, name).fetchone() or (None, None, None, None)


def waiting(tx: Transaction, name: str) -> tuple[int, int]:
    """All its waiting jobs, and those of them that were submitted."""
    [(every, submitted)] = tx.execute(_WAITING, name)
    return every, submitted


def minute(tx: Transaction, name: str) -> Window:
    return Window(tx, "minute", name, 60)


def records(tx: Transaction, names: Sequence[str] | None) -> list[TenantRecord]:
    if names is None:
        names = sorted(name for (name,) in tx.execute(_NAMES))
    return [_record(tx, name) for name in names]


def change(tx: Transaction, name: str, values: Mapping[str, int | None]) -> None:
    changed = [values.get(setting, old) for setting, old in zip(_SETTINGS, settings(tx, name), strict=True)]
    if any(value is not None for value in changed):
        tx.execute("REPLACE INTO treadle_tenants VALUES (?, ?, ?, ?, ?)", name, *changed)
    else:
        tx.execute("DELETE FROM treadle_tenants WHERE name = ?", name)
    tx.topics.add(Topic.JOBS)


def _record(tx: Transaction, name: str) -> TenantRecord:
    spent = minute(tx, name)
    reset_in = spent.falls_to(spent.count - 1) - tx.now if spent.count else 0.0
    return TenantRecord(name, *settings(tx, name), tx.value(_RUNNING, name), *waiting(tx, name), spent.count, reset_in)
