"""The options of `@app.task` and of `using`: their types, and their checks."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any, Protocol, TypedDict

import msgspec

from treadle import _checks
from treadle._client import drivers
from treadle._rules.backoff import Backoff, check_backoff
from treadle._values.codec import Codec, Unfit
from treadle.errors import InvalidOption

MAX_META = 16 * 2**10

Duration = float | timedelta


class TakesJobId(Protocol):
    def prepare(self, job_id: str, /) -> Any: ...


class TaskOptions(TypedDict, total=False):
    name: str | None
    aliases: str | Iterable[str] | None
    queue: str | None
    priority: int | str | None
    retries: int | None
    backoff: Backoff | Duration | None
    retry_on: type[BaseException] | Iterable[type[BaseException]] | None
    timeout: Duration | None
    isolate: bool
    unique: bool
    on_dead: TakesJobId | None
    public: bool
    fallback: bool
    replace: bool


class JobOptions(TypedDict, total=False):
    queue: str | None
    priority: int | str | None
    tenant: str | None
    delay: Duration | None
    at: datetime | None
    expires: Duration | datetime | None
    retries: int | None
    timeout: Duration | None
    idempotency_key: str | None
    group: str | None
    meta: Mapping[str, Any] | None
    connection: object


def job_fields(options: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a `NewJob` that the options of `using` set, and their `connection`."""
    fields = _checks.options("using()", options, _JOB_CHECKS)
    if "delay" in fields and "at" in fields:
        raise InvalidOption("using() was given both delay and at. Keep one.")
    if "delay" in fields or "at" in fields:
        fields = {"delay": 0.0, "at": None} | fields
    fields.update(fields.pop("expires", {}))
    return fields


def _task(option: str, value: object) -> object:
    if not hasattr(value, "_template"):
        raise _checks.refuse(option, "a task, or app.ref(name), that takes a job's id", value)
    return value


def _delay(option: str, value: object) -> float:
    if isinstance(value, datetime):
        raise _checks.refuse(option, "a number of seconds or a timedelta", value, "For a moment, use at=.")
    return _checks.duration(option, value)


def _expiry(option: str, value: object) -> dict[str, float | None]:
    if isinstance(value, datetime):
        return {"expires_at": _checks.moment(option, value), "expires_in": None}
    return {"expires_at": None, "expires_in": _checks.duration(f"{option}, if not a datetime,", value)}


def _meta(option: str, value: object) -> bytes:
    if not isinstance(value, Mapping):
        raise InvalidOption(f"{option} must be a dict of JSON values, not {type(value).__name__}.")
    try:
        text = msgspec.json.encode(_PLAIN.encode(dict(value)))
    except Unfit:
        raise InvalidOption(f"{option} must have only text as keys and plain JSON values. Convert the rest.") from None
    if len(text) > MAX_META:
        raise InvalidOption(f"{option} is {len(text):,} bytes of JSON; at most {MAX_META:,} fit. Use an argument.")
    return text


_PLAIN = Codec(Any)
_SHARED: dict[str, _checks.Check] = {
    "queue": _checks.queue,
    "priority": _checks.priority,
    "retries": _checks.count,
    "timeout": _checks.positive_duration,
}
TASK_CHECKS: dict[str, _checks.Check] = _SHARED | {
    "name": _checks.name,
    "aliases": _checks.names,
    "backoff": check_backoff,
    "retry_on": _checks.exception_types,
    "isolate": _checks.flag,
    "unique": _checks.flag,
    "on_dead": _task,
    "public": _checks.flag,
    "fallback": _checks.flag,
    "replace": _checks.flag,
}
_JOB_CHECKS: dict[str, _checks.Check] = _SHARED | {
    "tenant": _checks.name,
    "delay": _delay,
    "at": _checks.moment,
    "expires": _expiry,
    "idempotency_key": _checks.key,
    "group": _checks.name,
    "meta": _meta,
    "connection": drivers.check,
}
