"""One call of a function, and what its failure leads to."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import timedelta
from types import FunctionType
from typing import TYPE_CHECKING, Any, TypedDict

from treadle._model import checks
from treadle._model.rules.backoff import Backoff, check_backoff
from treadle._model.rules.errors import is_retryable, leaves
from treadle.errors import RetryLater

if TYPE_CHECKING:
    from treadle._local.pool.lanes import Lanes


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
    backoff: Backoff = Backoff(initial=0.1, maximum=30)  # noqa: RUF009  # Someone is waiting, unlike for a stored job.
    retry_on: tuple[type[BaseException], ...] = (Exception,)

    def judge(self, error: BaseException, failures: int) -> tuple[float | None, int]:
        """The seconds until the next attempt, or None if there is none, and the failures with this one."""
        errors = leaves(error)
        delays = [each.delay for each in errors if isinstance(each, RetryLater) and hasattr(each, "delay")]
        if len(delays) == len(errors):
            return max(delays), failures
        retried = failures < self.retries and is_retryable(error, self.retry_on)
        return self.backoff.delay(failures + 1) if retried else None, failures + 1


class Call:
    """What a scheduler runs. It ends by one call of `set_result`, `set_exception` or `cancel`."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    policy: Policy
    lanes: "Lanes"
    failures = 0
    seconds = 0.0

    def begin(self) -> bool:
        """An attempt is about to start. False if the call was cancelled."""
        return True

    def suspend(self) -> None:
        """The call waits again, for a retry or because its process did not get to it."""

    def set_result(self, result: Any, /) -> None:
        raise NotImplementedError

    def set_exception(self, error: BaseException, /) -> None:
        raise NotImplementedError

    def cancel(self) -> bool:
        return True


def is_async(function: object) -> bool:
    if type(function) is FunctionType:  # Five times as quick as the general test, and asked for every job.
        return bool(function.__code__.co_flags & inspect.CO_COROUTINE)
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
