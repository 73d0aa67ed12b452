"""Who is asking, and what they get to see."""

import re
import zlib
from dataclasses import dataclass, replace

from treadle import _checks
from treadle._service.errors import Forbidden
from treadle.errors import InvalidOption, StoreError, StoreUnavailable
from treadle.info import JobInfo


@dataclass(frozen=True)
class Caller:
    """`Caller(admin=True)` may do everything, and `Caller("acme")` what that tenant's key may."""

    tenant: str | None = None
    admin: bool = False

    def __post_init__(self) -> None:
        if self.tenant is not None:
            object.__setattr__(self, "tenant", _checks.name("tenant", self.tenant))
        elif not self.admin:
            raise InvalidOption("A Caller needs a tenant, or admin=True.")


ADMIN = Caller(admin=True)


def narrowed(caller: Caller, tenant: str | None) -> Caller:
    """The caller, with only this tenant in sight if it names one."""
    if tenant is None or tenant == caller.tenant:
        return caller
    other = Caller(tenant, caller.admin)
    if caller.tenant not in (None, other.tenant):
        raise Forbidden(f"This key belongs to tenant {caller.tenant!r}, and cannot act for another.")
    return other


def require_admin(caller: Caller) -> None:
    if not caller.admin:
        raise Forbidden("This needs an admin's key. Make one with `treadle keys create --admin`.")


def visible(caller: Caller, job: JobInfo) -> JobInfo:
    """The job without what only an admin may see."""
    if caller.admin:
        return job
    attempts = tuple(replace(attempt, traceback=None, log="") for attempt in job.attempts)
    reason = job.wait_reason and discreet(job.wait_reason)
    return replace(job, attempts=attempts, wait_reason=reason) if attempts or reason != job.wait_reason else job


def cause_for(caller: Caller, cause: str) -> str:
    """A cause's file and line are a part of its traceback, so a tenant gets a number that tells causes apart."""
    if caller.admin:
        return cause
    return re.sub(r" at .+:\d+$", lambda place: f" #{zlib.crc32(place[0].encode()):08x}", cause)


def discreet(reason: str) -> str:
    """Why a job waits, without the store's location or the name of another task."""
    return re.sub(r"(?<=the store) at .*|, though one knows .*", "", reason)


def explain(caller: Caller | None, error: StoreError) -> str:
    """A store's own errors name its location."""
    if caller and caller.admin:
        return str(error)
    if isinstance(error, StoreUnavailable):
        return "The store is away. Try again in a few seconds."
    return "The store cannot be used. Ask the server's operator to run `treadle doctor`."
