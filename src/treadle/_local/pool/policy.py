"""A call's priority, and whether and when it is retried."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from typing import TypedDict

from treadle._model import checks
from treadle._model.rules.backoff import Backoff, check_backoff
from treadle._model.rules.errors import is_retryable, leaves
from treadle.errors import RetryLater


class RetryOptions(TypedDict, total=False):
    retries: int | None
    backoff: Backoff | float | timedelta | None
    retry_on: type[BaseException] | Iterable[type[BaseException]] | None


RETRY_CHECKS: dict[str, checks.Check] = {
    "retries": checks.count,
    "backoff": check_backoff,
    "retry_on": checks.exception_types,
}


@dataclass(frozen=True, slots=True)
class Policy:
    priority: int = 0
    retries: int = 0
    backoff: Backoff = Backoff(initial=0.1, maximum=30)  # noqa: RUF009  # It is short, since the caller is waiting.
    retry_on: tuple[type[BaseException], ...] = (Exception,)

    def after_failure(self, error: BaseException, failures: int) -> tuple[float | None, int]:
        """Return the seconds until the next attempt, or None if there is none, and the new count of failures."""
        errors = leaves(error)
        delays = [each.delay for each in errors if isinstance(each, RetryLater) and hasattr(each, "delay")]
        if len(delays) == len(errors):
            return max(delays), failures
        retried = failures < self.retries and is_retryable(error, self.retry_on)
        return self.backoff.delay(failures + 1) if retried else None, failures + 1
