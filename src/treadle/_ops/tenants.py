"""Tenants' settings, and what counts against them."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TypedDict

from msgspec import Struct
from msgspec.structs import asdict, replace

from treadle._client.client import Client
from treadle._client.connection import store_of
from treadle._model import checks
from treadle._model.info import TenantInfo
from treadle._model.records import DEFAULT, FINAL, NewJob, State, Submission
from treadle._ops.callers import Caller, require_admin
from treadle._ops.visibility import visible_counts
from treadle.errors import InvalidOption

MAX_WEIGHT = 1_000


class TenantOptions(TypedDict, total=False):
    weight: int | None
    max_concurrent: int | None
    max_per_minute: int | None
    max_pending: int | None


_CHECKS: dict[str, checks.Check] = {
    **dict.fromkeys(TenantOptions.__annotations__, partial(checks.count, least=1)),
    "weight": partial(checks.count, least=1, most=MAX_WEIGHT),
}


class Tenant(Struct):
    """Its own settings, each null unless it was set, then what counts against them, and the two limits in force."""

    name: str
    weight: int | None
    max_concurrent: int | None
    max_per_minute: int | None
    max_pending: int | None
    running: int
    waiting: int
    pending: int
    submitted: int
    reset_in: float
    concurrent_limit: int | None
    per_minute_limit: int | None


def configure(client: Client, caller: Caller, name: str, options: Mapping[str, object]) -> None:
    """Change the settings that are given. None puts one back to its default."""
    require_admin(caller)
    name = checks.name("A tenant's name", name)
    if not options:
        raise InvalidOption(f"set_tenant() was given nothing to set. Pass one of: {', '.join(_CHECKS)}.")
    settings = dict.fromkeys(options) | checks.options("set_tenant()", options, _CHECKS)
    store_of(client).set_tenant(name, settings)


def usage(client: Client, caller: Caller) -> list[Tenant]:
    store, settings = store_of(client), client.settings
    # The workers apply the limit on concurrency, so their setting is shown. An operator's shell may have another.
    workers = store.workers()
    concurrent = workers[-1].profile.max_concurrent if workers else settings.max_concurrent_jobs
    found = [
        Tenant(
            **asdict(each),
            concurrent_limit=each.max_concurrent or _unless_default(each.name, concurrent),
            per_minute_limit=each.max_per_minute or _unless_default(each.name, settings.max_jobs_per_minute),
        )
        for each in store.tenants(None if caller.tenant is None else [caller.tenant])
    ]
    if caller.admin:
        return found
    # The store's figures include jobs of private tasks, which do not exist for a tenant.
    counts = [each for each in visible_counts(client, caller) if each.state not in FINAL]
    running = sum(each.jobs for each in counts if each.state is State.RUNNING)
    waiting = sum(each.jobs for each in counts) - running
    return [replace(own, running=min(own.running, running), waiting=waiting) for own in found]


def infos(client: Client, caller: Caller) -> list[TenantInfo]:
    return [
        TenantInfo(t.name, t.weight or 1, t.concurrent_limit, t.per_minute_limit, t.max_pending, t.running, t.waiting)
        for t in usage(client, caller)
    ]


def submission(client: Client, tenant: str, jobs: Sequence[NewJob] = (), replay: str | None = None) -> Submission:
    return Submission(tenant, list(jobs), replay, _unless_default(tenant, client.settings.max_jobs_per_minute))


def _unless_default(tenant: str, limit: int | None) -> int | None:
    """The app's settings limit every tenant but the default one."""
    return None if tenant == DEFAULT else limit
