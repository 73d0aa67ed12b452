"""What one HTTP server's requests share: who may come in, and how they take turns."""

import asyncio
import inspect
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from weakref import WeakValueDictionary

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request

from treadle._service import Caller, Service, Unauthorized
from treadle._service.service import PATIENCE, THREADS, TOO_SLOW
from treadle.errors import StoreUnavailable

SignIn = Callable[[Request], Caller | Awaitable[Caller | None] | None]

MAX_HELD = 1_000
MAX_HELD_BY_TENANT = 250


class Site:
    def __init__(self, service: Service, sign_in: SignIn | None = None) -> None:
        self.service, self.sign_in = service, sign_in
        self.stopping = False  # Tells the requests that are held open to end.
        self._held = Counter[str | None]()
        self._turns = WeakValueDictionary[str | None, asyncio.Semaphore]()

    async def identify(self, request: Request) -> Caller:
        if (key := key_of(request)) or not self.sign_in:
            return await self.service.identify(key)
        answer = await run_in_threadpool(self.sign_in, request)  # An `async def` only makes its coroutine there.
        caller = await answer if inspect.isawaitable(answer) else answer
        if caller is None:
            raise Unauthorized("Sign in to this site first, or send a key.")
        if not isinstance(caller, Caller):
            raise TypeError(f"sign_in must return a treadle.server.Caller or None, not {type(caller).__name__}.")
        return caller

    @asynccontextmanager
    async def turn(self, caller: Caller) -> AsyncIterator[None]:
        """A share of the service's threads, so that a tenant's flood waits behind itself and not ahead of others."""
        turns = self._turns.setdefault(caller.tenant, asyncio.Semaphore(THREADS // 4))
        try:
            async with asyncio.timeout(PATIENCE):
                await turns.acquire()
        except TimeoutError:
            raise StoreUnavailable(TOO_SLOW) from None
        try:
            yield
        finally:
            turns.release()

    @contextmanager
    def holding(self, caller: Caller) -> Iterator[None]:
        """Room for a request that stays open. Without a bound, such requests could take every connection."""
        if self._held[caller.tenant] >= MAX_HELD_BY_TENANT or self._held.total() >= MAX_HELD:
            limits = f"{MAX_HELD_BY_TENANT} for a tenant and {MAX_HELD:,} in all"
            detail = f"Too many requests are waiting: this server holds {limits}. Try again, or ask without waiting."
            raise HTTPException(429, detail, {"Retry-After": "1"})
        self._held[caller.tenant] += 1
        try:
            yield
        finally:
            self._held -= Counter([caller.tenant])


def key_of(request: Request) -> str | None:
    """Any other scheme is left to a proxy or a host application."""
    scheme, _, key = request.headers.get("authorization", "").strip().partition(" ")
    return key if scheme.lower() == "bearer" else None
