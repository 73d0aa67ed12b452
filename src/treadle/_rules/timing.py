"""When a schedule ticks. Moments are seconds since the epoch."""

import math
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import takewhile
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from msgspec import Struct

from treadle import _checks
from treadle.errors import InvalidOption

SHORTEST = 0.01
MAX_CRON = 500
NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_FIELDS = "minute, hour, day of the month, month and day of the week"


class Interval(Struct, frozen=True, tag=True):
    seconds: float

    def next(self, after: float) -> float:
        return after + self.seconds

    def latest(self, after: float, now: float) -> float:
        """The last tick by `now`, given that there is one. Counting from a tick keeps the ticks from drifting."""
        return after + max(1, (now - after) // self.seconds) * self.seconds


class Cron(Struct, frozen=True, tag=True):
    line: str
    zone: str

    def next(self, after: float) -> float:
        return next(self._ticks(after), math.inf)

    def latest(self, after: float, now: float) -> float:
        """The last tick by `now`, given that there is one. After a long outage, most ticks need not be counted."""
        for span in (3600, 86_400, 32 * 86_400, math.inf):
            if ticks := [*takewhile(lambda tick: tick <= now, self._ticks(max(after, now - span)))]:
                break
        return ticks[-1]

    def _ticks(self, after: float) -> Iterator[float]:
        moments = CronSim(NICKNAMES.get(self.line, self.line), datetime.fromtimestamp(after, ZoneInfo(self.zone)))
        # From within an hour that a clock change repeats, cronsim offers times of its first passing.
        return (tick for tick in map(datetime.timestamp, moments) if tick > after)


Timing = Interval | Cron


def checked(cron: object, every: object, tz: object) -> Timing:
    if (cron is None) == (every is None):
        raise InvalidOption('A schedule needs either cron or every, as in cron="0 3 * * *" or every=30.')
    if cron is not None:
        return _cron(cron, _zone(tz))
    if tz is not None:
        raise InvalidOption("tz is only for a schedule with cron: an interval is the same in every zone. Leave it out.")
    if (seconds := _checks.duration("every", every)) < SHORTEST:
        raise _checks.refuse("every", f"at least {SHORTEST} seconds", every)
    return Interval(seconds)


def _cron(text: object, zone: str) -> Cron:
    if not isinstance(text, str) or len(text) > MAX_CRON:
        raise _checks.refuse("cron", f'text of up to {MAX_CRON} characters, such as "0 3 * * *"', text)
    fields = text.lower().split()
    cron = Cron(" ".join(fields), zone)
    if cron.line.startswith("@"):
        if cron.line not in NICKNAMES:
            raise _checks.refuse("cron", "a known nickname", text, _checks.suggest(cron.line, NICKNAMES))
    elif len(fields) != 5:
        # With a field for seconds, cronsim drops its rules for clock changes.
        hint = "For seconds, use every=." if len(fields) > 5 else ""
        raise _checks.refuse("cron", f"five fields: {_FIELDS}", text, hint)
    try:
        first = cron.next(datetime.now(UTC).timestamp())
    except CronSimError as error:
        raise InvalidOption(
            f"cron {_checks.shown(text)} has a {str(error).lower()}. Its fields are {_FIELDS}."
        ) from None
    if first == math.inf:
        raise InvalidOption(f"cron {_checks.shown(text)} names a day that never comes. Its fields are {_FIELDS}.")
    return cron


def _zone(tz: object) -> str:
    if tz is None or tz is UTC:
        return "UTC"
    name = tz.key if isinstance(tz, ZoneInfo) else tz
    wanted = 'the name of a time zone, such as "Europe/Berlin"'
    if not isinstance(name, str):
        raise _checks.refuse("tz", wanted, tz)
    try:
        return ZoneInfo(name).key
    except (LookupError, ValueError, OSError):
        zones = {zone.lower(): zone for zone in available_timezones()}  # Slow: it opens every zone's file.
    if (folded := name.strip().lower().replace(" ", "_")) in zones:
        return zones[folded]
    city = folded.rpartition("/")[2]
    hint = _checks.suggest(
        folded, [zone for each, zone in zones.items() if each.endswith(f"/{city}")] or zones.values()
    )
    raise _checks.refuse("tz", wanted, name, hint if len(hint) < 200 else "")
