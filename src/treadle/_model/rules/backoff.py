"""How long a job waits between attempts. `settle` in attempts.py applies it."""

import math
import random
from dataclasses import dataclass
from datetime import timedelta

from treadle._model import checks

MAX_WAITS = 1_000


@dataclass(frozen=True, init=False)
class Backoff:
    """Wait `initial` after the first failure and `factor` times as long after each other, up to `maximum`.

    `maximum` is an hour unless `initial` is longer. Each wait is moved at random by up to `jitter` of its length, so
    that jobs that failed together spread out.
    """

    initial: float
    factor: float
    maximum: float
    jitter: float

    def __init__(
        self,
        initial: float | timedelta = 2,
        factor: float = 2,
        maximum: float | timedelta | None = None,
        jitter: float = 0.1,
    ) -> None:
        if not isinstance(factor, int | float) or not 1 <= factor < math.inf:
            raise checks.refuse("Backoff's factor", "a number of 1 or more", factor)
        if not isinstance(jitter, int | float) or not 0 <= jitter <= 1:
            raise checks.refuse("Backoff's jitter", "a fraction from 0 to 1", jitter)
        first = checks.duration("Backoff's initial", initial)
        vars(self).update(
            initial=first,
            factor=float(factor),
            maximum=max(first, 3600.0) if maximum is None else checks.duration("Backoff's maximum", maximum),
            jitter=float(jitter),
        )

    def delay(self, failures: int) -> float:
        """The seconds to wait after this many failures."""
        try:
            wait = min(self.initial * self.factor ** (failures - 1), self.maximum)
        except OverflowError:
            wait = self.maximum if self.initial else 0.0
        return random.uniform(wait * (1 - self.jitter), min(wait * (1 + self.jitter), self.maximum))


@dataclass(frozen=True)
class Waits:
    """The waits after each failure in turn. The last one repeats."""

    seconds: tuple[float, ...]

    def delay(self, failures: int) -> float:
        return self.seconds[min(failures, len(self.seconds)) - 1]


def check_backoff(option: str, value: object) -> Backoff | Waits:
    """A `Backoff`, a list of durations, or one duration that is the same after every failure."""
    if isinstance(value, Backoff):
        return value
    if not isinstance(value, list | tuple | range):
        return Waits((checks.duration(f"{option}, if not a Backoff or a list,", value),))
    if not 0 < len(value) <= MAX_WAITS:
        raise checks.refuse(option, f"a list of 1 to {MAX_WAITS:,} waits, such as [10, 60, 600]", value)
    return Waits(tuple(checks.duration(f"Each wait in {option}", wait) for wait in value))
