"""Bounds on what requests may use at once, of which no tenant can take all."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from treadle._ops.callers import Caller
from treadle.errors import TreadleError

SMALL = 64 * 2**10  # A request or a reply of up to this many bytes needs no budget, whatever others are using.


class OverBudget(TreadleError):
    """The server is using too much for this tenant, or for all of them. That passes within seconds."""


class Take(Protocol):
    def __call__(self, amount: int, force: bool = False) -> None:
        """Take so much of the budget, or raise `OverBudget`. With `force`, take it even if that overdraws it."""


class Budget:
    def __init__(self, for_tenant: int, in_all: int, what: str, remedy: str) -> None:
        self._for_tenant, self._in_all = for_tenant, in_all
        self._full = f"This server holds {for_tenant:,} {what} for a tenant, and {in_all:,} in all. {remedy}"
        self._used = Counter[str | None]()

    @contextmanager
    def reserving(self, caller: Caller) -> Iterator[Take]:
        """Give a function that takes from the caller's budget. All that it took is given back when the block ends."""
        tenant, taken = caller.tenant, 0

        def take(amount: int, force: bool = False) -> None:
            nonlocal taken
            needed = min(amount, self._for_tenant)  # Otherwise a job that is larger than a share could never be read.
            if not force and needed > min(self._for_tenant - self._used[tenant], self._in_all - self._used.total()):
                raise OverBudget(self._full)
            self._used[tenant] += amount
            taken += amount

        try:
            yield take
        finally:
            self._used[tenant] -= taken
            if not self._used[tenant]:
                del self._used[tenant]


def slices(reply: bytes) -> Iterator[bytes]:
    """Sent one at a time, these leave little in a connection's buffer once the reply's budget is given back."""
    return (reply[start : start + SMALL] for start in range(0, len(reply), SMALL))
