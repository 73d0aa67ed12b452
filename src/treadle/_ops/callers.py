"""Who is asking."""

from dataclasses import dataclass

from treadle._model import checks
from treadle._ops.errors import Forbidden
from treadle.errors import InvalidOption, StoreError, StoreUnavailable


@dataclass(frozen=True)
class Caller:
    """`Caller(admin=True)` may do everything, and `Caller("acme")` what that tenant's key may."""

    tenant: str | None = None
    admin: bool = False

    def __post_init__(self) -> None:
        if self.tenant is not None:
            object.__setattr__(self, "tenant", checks.name("tenant", self.tenant))
        elif not self.admin:
            raise InvalidOption("A Caller needs a tenant, or admin=True.")


ADMIN = Caller(admin=True)


def narrowed(caller: Caller, tenant: str | None) -> Caller:
    """The same caller, limited to the jobs of `tenant` if that is given."""
    if tenant is None or tenant == caller.tenant:
        return caller
    other = Caller(tenant, caller.admin)
    if caller.tenant not in (None, other.tenant):
        raise Forbidden(f"This key belongs to tenant {caller.tenant!r}, and cannot act for another.")
    return other


def require_admin(caller: Caller) -> None:
    if not caller.admin:
        raise Forbidden("This needs an admin's key. Make one with `treadle keys create --admin`.")


def explain(caller: Caller | None, error: StoreError) -> str:
    """What to tell the caller. A store's own message names its location, so only an admin gets that."""
    if caller and caller.admin:
        return str(error)
    if isinstance(error, StoreUnavailable):
        return "The store is away. Try again in a few seconds."
    return "The store cannot be used. Ask the server's operator to run `treadle doctor`."
