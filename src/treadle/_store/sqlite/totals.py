"""Figures that workers and servers add up, for ever or by the minute."""

from treadle._model.records import Totals
from treadle._store.protocol import BATCH
from treadle._store.sqlite.database import Transaction

RETENTION = 25 * 3600

_SERIAL = """
INSERT INTO treadle_serials VALUES (?, ?, ?)
ON CONFLICT (worker) DO UPDATE SET serial = excluded.serial, ends_at = excluded.ends_at WHERE serial < excluded.serial
"""
_LASTING = "INSERT INTO treadle_totals VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = value + excluded.value"
_MINUTE = "INSERT INTO treadle_minutes VALUES (?, ?, ?) ON CONFLICT (minute, name) DO UPDATE SET value ="
_DROP = f"""
DELETE FROM treadle_minutes
WHERE (minute, name) IN (SELECT minute, name FROM treadle_minutes WHERE minute < ? LIMIT {BATCH})
"""


def add(tx: Transaction, totals: Totals, /) -> None:
    if totals.worker is not None and not tx.execute(_SERIAL, totals.worker, totals.serial, tx.now + RETENTION).rowcount:
        return
    for name, amount in totals.lasting.items():
        tx.execute(_LASTING, name, float(amount))
    for name, amount in totals.minutely.items():
        tx.execute(f"{_MINUTE} value + excluded.value", _minute_of(tx.now), name, float(amount))
    for name, peak in totals.peaks.items():
        tx.execute(f"{_MINUTE} max(value, excluded.value)", _minute_of(tx.now), name, float(peak))


def lasting(tx: Transaction) -> dict[str, float]:
    return dict(tx.execute("SELECT name, value FROM treadle_totals"))


def minutes(tx: Transaction, since: float) -> dict[float, dict[str, float]]:
    found: dict[float, dict[str, float]] = {}
    sql = "SELECT minute, name, value FROM treadle_minutes WHERE minute >= ? ORDER BY minute"
    for minute, name, value in tx.execute(sql, _minute_of(since)):
        found.setdefault(minute, {})[name] = value
    return found


def drop_old_minutes(tx: Transaction) -> bool:
    """Delete a batch of outdated minutes. Return True if more may be left."""
    return tx.execute(_DROP, _minute_of(tx.now - RETENTION)).rowcount == BATCH


def _minute_of(moment: float) -> float:
    return moment // 60 * 60
