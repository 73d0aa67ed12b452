"""Which job of an ordered key is first, and how far the order of a limit's jobs is known (A1 to A6).

No job stays behind for ever: whatever changes a job that has an ordered key is followed by `changes.advance`.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence

import msgspec

from treadle._model.records import ORDERED, PROVISIONAL, LimitRule
from treadle._store.protocol import BATCH
from treadle._store.sqlite.codec import LISTED, as_list
from treadle._store.sqlite.database import Transaction

IS_ORDERED = "limit_key < ' '"  # Only the mark of an ordered key sorts before printable text.
_COUNTS = f"{IS_ORDERED} AND state NOT IN ('completed', 'cancelled')"
JOBS = f"treadle_jobs INDEXED BY treadle_ordered WHERE {_COUNTS}"
_EARLIEST = f"{JOBS} AND limit_key = value AND (state = 'dead') = {{:d}} ORDER BY seq"
# This is the row number of the first job of the key `value`, or a number that no row has.
_FIRST = f"""coalesce(
    (SELECT seq FROM treadle_jobs INDEXED BY treadle_holders WHERE limit_key = value AND worker IS NOT NULL),
    min(
        coalesce((SELECT seq FROM {_EARLIEST.format(False)}), {2**63 - 1}),
        coalesce((
            SELECT iif(task IN (SELECT task FROM treadle_limits WHERE skip_dead), NULL, seq)
            FROM {_EARLIEST.format(True)}
        ), {2**63 - 1})
    )
)"""
FIRST_JOBS = f"treadle_jobs WHERE seq IN (SELECT {_FIRST} FROM json_each(?))"
_FIRST_ROWS = f"SELECT json_group_object(value, {_FIRST}) FROM json_each(?)"
_KEYS = f"""
SELECT nullif(json_group_array(DISTINCT CAST(limit_key AS TEXT)), '[]') FROM treadle_jobs
WHERE seq IN {LISTED} AND +{IS_ORDERED}
"""
_UNKEYED = f"{JOBS} AND limit_key = ? AND (state = 'dead') = 0 ORDER BY seq"


def is_provisional(column: str) -> str:
    return f"substr({column}, 1, 2) = char({', '.join(str(ord(each)) for each in PROVISIONAL)})"


def keys_of(tx: Transaction, rows: Sequence[int]) -> str | None:
    """Return the ordered keys of these jobs, as a parameter for `FIRST_JOBS`, or None if they have none."""
    keys: str | None = tx.value(_KEYS, as_list(rows)) if rows and tx.value(f"SELECT 1 FROM {JOBS} LIMIT 1") else None
    return keys


def unkeyed(tx: Transaction, task: str) -> list[str]:
    found = tx.execute(f"SELECT CAST(id AS TEXT) FROM {_UNKEYED} LIMIT {BATCH}", PROVISIONAL + task)
    return [job_id for (job_id,) in found]


class Order:
    """What one claim knows of the order of jobs."""

    def __init__(self, tx: Transaction, rules: Mapping[str, LimitRule]) -> None:
        self._tx, self._rules = tx, {task: rule for task, rule in rules.items() if rule.ordered}
        self._first: dict[str, int | None] = {}
        self._unkeyed = {
            task: tx.value(f"SELECT seq FROM {_UNKEYED} LIMIT 1", PROVISIONAL + task) for task in self._rules
        }
        self._last: dict[str, float] = {}
        for task, rule in self._rules.items():
            last = 0 if rule.rekey else self._unkeyed[task] or math.inf
            self._last[rule.name] = min(last, self._last.get(rule.name, last))

    def forget(self) -> None:
        """Call this once jobs have changed."""
        self._first.clear()

    def read(self, keys: Iterable[str | None]) -> None:
        """Look up the first jobs of many keys at once, which spares `is_first` a statement for each."""
        if self._rules and (new := {key for key in keys if key and key[0] == ORDERED} - self._first.keys()):
            self._first |= msgspec.json.decode(self._tx.value(_FIRST_ROWS, as_list(new)))

    def is_first(self, key: str, seq: int) -> bool:
        if key not in self._first:
            self.read([key])
        return self._first[key] == seq

    def last_in_order(self, rule: LimitRule | None) -> float:
        """Return the last row number up to which the rule's jobs may start, as far as A5 and A6 go."""
        return self._last[rule.name] if rule and rule.ordered else math.inf

    def last_of_task(self, task: str) -> float:
        return self.last_in_order(self._rules.get(task))

    def needs_keys(self, tasks: Collection[str]) -> bool:
        return any(seq and task in tasks for task, seq in self._unkeyed.items())
