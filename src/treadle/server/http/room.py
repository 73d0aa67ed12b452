"""Bounds on what requests may hold at once, of which no tenant can take all."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from starlette.exceptions import HTTPException

from treadle._service import Caller


class Room:
    def __init__(self, for_tenant: int, in_all: int, what: str, remedy: str) -> None:
        self._for_tenant, self._in_all = for_tenant, in_all
        self._full = f"This server holds {for_tenant:,} {what} for a tenant, and {in_all:,} in all. {remedy}"
        self._held = Counter[str | None]()
        self._total = 0

    @contextmanager
    def lent_to(self, caller: Caller) -> Iterator[Callable[[int], None]]:
        """A function that takes so much of the room until the block ends, or refuses the request."""
        tenant, taken = caller.tenant, 0

        def take(amount: int) -> None:
            nonlocal taken
            if self._held[tenant] + amount > self._for_tenant or self._total + amount > self._in_all:
                raise HTTPException(429, self._full, {"Retry-After": "1"})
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
