"""Bounds on what requests may hold at once, of which no tenant can take all."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from treadle._ops.callers import Caller
from treadle._ops.errors import NoRoom

SMALL = 64 * 2**10  # A request or a reply of this many bytes needs no room, whatever others hold.


class Take(Protocol):
    def __call__(self, amount: int, force: bool = False) -> None:
        """Take so much of the room, or raise `NoRoom`. With `force` it is taken even if that overfills the room."""


class Room:
    def __init__(self, for_tenant: int, in_all: int, what: str, remedy: str) -> None:
        self._for_tenant, self._in_all = for_tenant, in_all
        self._full = f"This server holds {for_tenant:,} {what} for a tenant, and {in_all:,} in all. {remedy}"
        self._held = Counter[str | None]()
        self._total = 0

    @contextmanager
    def lent_to(self, caller: Caller) -> Iterator[Take]:
        """What is taken is given back when the block ends."""
        tenant, taken = caller.tenant, 0

        def take(amount: int, force: bool = False) -> None:
            nonlocal taken
            needed = min(amount, self._for_tenant)  # Otherwise a job that is larger than a share could never be read.
            if not force and (self._held[tenant] + needed > self._for_tenant or self._total + needed > self._in_all):
                raise NoRoom(self._full)
            self._held[tenant] += amount
            self._total += amount
            taken += amount

        try:
            yield take
        finally:
            self._held[tenant] -= taken
            self._total -= taken
            if not self._held[tenant]:
                del self._held[tenant]


def slices(reply: bytes) -> Iterator[bytes]:
    """Sent one at a time, these leave little in a connection's buffer once the reply's room is given back."""
    return (reply[start : start + SMALL] for start in range(0, len(reply), SMALL))
