"""Tenants' settings, from what users write and for what they read."""

from collections.abc import Mapping
from functools import partial
from typing import TypedDict

from treadle import _checks
from treadle._store.protocol import Store
from treadle._store.records import DEFAULT
from treadle.errors import InvalidOption
from treadle.info import TenantInfo
from treadle.settings import Settings

MAX_WEIGHT = 1_000


class TenantOptions(TypedDict, total=False):
    weight: int | None
    max_concurrent: int | None
    max_per_minute: int | None
    max_pending: int | None


_CHECKS: dict[str, _checks.Check] = {
    **dict.fromkeys(TenantOptions.__annotations__, partial(_checks.count, least=1)),
    "weight": partial(_checks.count, least=1, most=MAX_WEIGHT),
}


def checked(options: Mapping[str, object]) -> dict[str, int | None]:
    if not options:
        raise InvalidOption(f"set_tenant() was given nothing to set. Pass one of: {', '.join(_CHECKS)}.")
    return dict.fromkeys(options) | _checks.options("set_tenant()", options, _CHECKS)


def describe(store: Store, settings: Settings) -> list[TenantInfo]:
    # It is the workers' setting that binds, and an operator's shell may not share their environment.
    workers = store.workers()
    concurrent = workers[-1].profile.max_concurrent if workers else settings.max_concurrent_jobs
    return [
        TenantInfo(
            name=each.name,
            weight=each.weight or 1,
            max_concurrent=each.max_concurrent or (None if each.name == DEFAULT else concurrent),
            max_per_minute=each.max_per_minute or (None if each.name == DEFAULT else settings.max_jobs_per_minute),
            max_pending=each.max_pending,
            running=each.running,
            waiting=each.waiting,
        )
        for each in store.tenants()
    ]
