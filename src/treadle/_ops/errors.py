"""Why an operation is refused. Each message is fit to send to the caller."""

from math import ceil

from treadle._model.records import Refused
from treadle.errors import InvalidJob, StoreUnavailable, TreadleError

# A request's work is dropped if it has not begun after this long. Otherwise a backlog would outlast the store's outage.
START_TIMEOUT = 5.0


class Unauthorized(TreadleError):
    """The caller has no key, or one that is not valid."""


class Forbidden(TreadleError):
    """The caller is known, and may not do this."""


class TooLarge(InvalidJob):
    """A payload or a body is over its limit."""


class WrongState(TreadleError):
    """The job's state does not allow this."""


class OverQuota(TreadleError):
    """The jobs are over a tenant's quota. `retry_in` is in seconds, and is a guess unless the store knows a time."""

    def __init__(self, tenant: str, refused: Refused) -> None:
        if refused.quota == "max_pending":
            self.retry_in, allowed, remedy = 5, "waiting jobs", "Try again once some have run."
        elif refused.retry_in is None:
            self.retry_in, allowed, remedy = 60, "jobs a minute", "Send smaller batches."
        else:
            self.retry_in = max(1, ceil(refused.retry_in))
            allowed, remedy = "jobs a minute", f"Try again in {self.retry_in} s."
        super().__init__(f"Rate limit exceeded: tenant {tenant!r} is allowed {refused.limit:,} {allowed}. {remedy}")


def too_slow() -> StoreUnavailable:
    return StoreUnavailable("The store is too slow to keep up, or away. Try again in a few seconds.")
