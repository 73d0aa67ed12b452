"""What one HTTP server's requests share: who may come in, and how many may stay open."""

import inspect
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from treadle._ops.callers import Caller
from treadle._ops.errors import Unauthorized
from treadle.server.budget import Budget
from treadle.server.service import Service

SignIn = Callable[[Request], Caller | Awaitable[Caller | None] | None]

MAX_LONG_REQUESTS = 1_000
MAX_LONG_REQUESTS_BY_TENANT = 250


class Site:
    def __init__(self, service: Service, sign_in: SignIn | None = None) -> None:
        self.service, self.sign_in = service, sign_in
        self.stopping = False  # The requests that stay open end once they see this.
        self._long_requests = Budget(
            MAX_LONG_REQUESTS_BY_TENANT, MAX_LONG_REQUESTS, "waiting requests", "Try again, or ask without waiting."
        )

    async def identify(self, request: Request) -> Caller:
        if (key := key_of(request)) or not self.service.auth:
            return await self.service.identify(key)
        if not self.sign_in:
            raise Unauthorized("This needs a key, as `Authorization: Bearer KEY`. Make one with `treadle keys create`.")
        answer = await run_in_threadpool(self.sign_in, request)  # An `async def` just returns its coroutine.
        caller = await answer if inspect.isawaitable(answer) else answer
        if caller is None:
            raise Unauthorized("Sign in to this site first, or send a key.")
        if not isinstance(caller, Caller):
            raise TypeError(f"sign_in must return a treadle.server.Caller or None, not {type(caller).__name__}.")
        return caller

    @contextmanager
    def long_request(self, caller: Caller) -> Iterator[None]:
        """Count a request that stays open. Without a bound, such requests could take every connection."""
        with self._long_requests.reserving(caller) as take:
            take(1)
            yield


def key_of(request: Request) -> str | None:
    """Any other scheme is left to a proxy or a host application."""
    scheme, _, key = request.headers.get("authorization", "").strip().partition(" ")
    return key if scheme.lower() == "bearer" else None
