"""Tenants' settings, from what users write and for what they read."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import TypedDict

from treadle._model import checks
from treadle._model.info import TenantInfo
from treadle._model.records import DEFAULT, TenantRecord
from treadle._model.settings import Settings
from treadle._store.protocol import Store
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


def checked(options: Mapping[str, object]) -> dict[str, int | None]:
    if not options:
        raise InvalidOption(f"set_tenant() was given nothing to set. Pass one of: {', '.join(_CHECKS)}.")
    return dict.fromkeys(options) | checks.options("set_tenant()", options, _CHECKS)


def with_limits(
    store: Store, settings: Settings, names: Sequence[str] | None = None
) -> Iterator[tuple[TenantRecord, int | None, int | None]]:
    """Each tenant, with the `max_concurrent` and the `max_per_minute` that are in force for it."""
    # It is the workers' setting that binds, and an operator's shell may not share their environment.
    workers = store.workers()
    concurrent = workers[-1].profile.max_concurrent if workers else settings.max_concurrent_jobs
    for each in store.tenants(names):
        if each.name == DEFAULT:
            yield each, each.max_concurrent, each.max_per_minute
        else:
            yield each, each.max_concurrent or concurrent, each.max_per_minute or settings.max_jobs_per_minute


def describe(store: Store, settings: Settings) -> list[TenantInfo]:
    return [
        TenantInfo(
            name=each.name,
            weight=each.weight or 1,
            max_concurrent=concurrent,
            max_per_minute=per_minute,
            max_pending=each.max_pending,
            running=each.running,
            waiting=each.waiting,
        )
        for each, concurrent, per_minute in with_limits(store, settings)
    ]
