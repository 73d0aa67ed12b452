"""Limits on a task's jobs, and the keys that they are counted under."""

import hashlib
import re
from dataclasses import dataclass
from typing import Any

import msgspec

from treadle._model import checks
from treadle._model.records import KEY_SEPARATOR, LimitRule
from treadle.errors import InvalidOption

MAX_RATE = 1_000_000
MAX_VALUE = 100

_WINDOWS = {"s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60, "h": 3600, "hour": 3600}
_WINDOWS |= {"d": 86_400, "day": 86_400}


@dataclass(frozen=True, kw_only=True)
class Limit:
    """How many of a task's jobs may run at once, and start in any window, across all workers.

    `rate` is written "10/s", "100/m", "500/h", "2000/d" or "20/15m". With `by`, each tenant and value of that argument
    is counted apart. Tasks whose limits have one `name` share it.
    """

    concurrency: int | None = None
    rate: str | None = None
    by: str | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        if self.concurrency is None and self.rate is None:
            raise InvalidOption('A Limit needs a concurrency or a rate, as in Limit(concurrency=2, rate="10/s").')
        if not isinstance(self.by, str | None):
            raise checks.refuse("Limit's by", 'the name of one parameter of the task, as in by="account_id"', self.by)
        self._rule("")  # This checks the other fields.

    def _rule(self, task: str) -> LimitRule:
        rate, window = (None, 0.0) if self.rate is None else parse_rate(self.rate)
        return LimitRule(
            task if self.name is None else checks.name("Limit's name", self.name),
            None if self.concurrency is None else checks.count("Limit's concurrency", self.concurrency, 1),
            rate,
            window,
            None if self.by is None else checks.name("Limit's by", self.by),
        )


def parse_rate(text: object) -> tuple[int, float]:
    """Return the number of jobs, and the window in seconds."""
    pattern = r"([0-9]{1,12})\s*/\s*([0-9]{1,5})?\s*([a-z]+?)s?"
    match = re.fullmatch(pattern, text.strip().lower()) if isinstance(text, str) and len(text) < 100 else None
    # "ms" would otherwise read as the plural of "m".
    if not match or match[3] not in _WINDOWS or match[0].endswith("ms"):
        raise checks.refuse("Limit's rate", 'a whole number and a window, such as "10/s", "100/m" or "1/5h"', text)
    jobs, window = int(match[1]), int(match[2] or 1) * _WINDOWS[match[3]]
    if not 1 <= jobs <= MAX_RATE or not 1 <= window <= 366 * 86_400:
        raise checks.refuse("Limit's rate", f"1 to {MAX_RATE:,} jobs in a second to a year", text)
    return jobs, float(window)


def rate_text(rule: LimitRule) -> str:
    unit = next(unit for unit in "dhms" if rule.window % _WINDOWS[unit] == 0)
    units = int(rule.window // _WINDOWS[unit])
    return f"{rule.rate}/{units if units > 1 else ''}{unit}"


def agree(one: LimitRule, other: LimitRule) -> bool:
    """Whether two tasks can share a limit. Each may have its own name for the argument."""
    return msgspec.structs.replace(one, by=one.by and other.by) == other and bool(one.by) == bool(other.by)


def key(rule: LimitRule, tenant: str, value: Any) -> str:
    """Return the key for a JSON value of the argument `by`. An empty tenant is filled in later by `with_tenant`."""
    text = msgspec.json.encode(value, order="sorted").decode()
    if len(text) > MAX_VALUE:
        text = f"{text[: MAX_VALUE // 2]}...{hashlib.sha256(text.encode()).hexdigest()[:32]}"
    return KEY_SEPARATOR.join((rule.name, tenant, text))


def with_tenant(key: str, tenant: str) -> str:
    return key.replace(KEY_SEPARATOR * 2, f"{KEY_SEPARATOR}{tenant}{KEY_SEPARATOR}")


def key_under(rule: LimitRule, tenant: str, stored: str | None) -> str | None:
    """Return the key that a job counts under, or None if a worker has yet to compute it from the job's argument."""
    if rule.by is None:
        return rule.name
    return stored if stored and stored.startswith(KEY_SEPARATOR.join((rule.name, tenant, ""))) else None


def title(rule: LimitRule, key: str) -> str:
    return f"limit {rule.name!r}" + (f" for {rule.by}={key.split(KEY_SEPARATOR)[-1]}" if rule.by else "")
