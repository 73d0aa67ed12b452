"""Jobs as the protocol's task objects, and the ids that callers give them."""

import hashlib
from collections.abc import Mapping
from datetime import datetime
from typing import Any
from uuid import UUID

import msgspec
from msgspec import Raw

from treadle._model.info import JobInfo
from treadle._model.records import DEFAULT, KEY_SEPARATOR, State
from treadle._model.registry import TaskDefinition
from treadle._ops.callers import Caller
from treadle._ops.jobs.views import JobView
from treadle._ops.reports.rows import retries_made
from treadle._ops.tenant_view import SUBMITTED_META

PRIORITIES = {"HIGH": 50, "MEDIUM": 25, "NORMAL": 0, "LOW": -50}
STATUSES = dict.fromkeys(State, "PENDING") | {
    State.RUNNING: "RUNNING",
    State.COMPLETED: "DONE",
    State.DEAD: "FAILED",
    State.CANCELLED: "CANCELLED",
}


class SubmitMeta(msgspec.Struct, omit_defaults=True, rename="camel"):
    """What a SUBMIT said that the job itself would not tell. It is kept in the job's `meta`."""

    type: str | None = None
    task_id: str | None = None
    scheduled_at: int = 0
    keywords: bool = False


def tenant_of(caller: Caller) -> str:
    """The tenant that a caller submits as."""
    return caller.tenant or DEFAULT


def derived_id(tenant: str, task_id: str) -> str:
    """The job's UUID for a `taskId`. A repeat gets the same one, and the store keeps only one job for each id."""
    digest = bytearray(hashlib.sha256(f"{tenant}{KEY_SEPARATOR}{task_id}".encode()).digest()[:16])
    digest[6], digest[8] = 0x70 | digest[6] & 0x0F, 0x80 | digest[8] & 0x3F  # UUIDv7's version and variant.
    return str(UUID(bytes=bytes(digest)))


def shown_id(job: JobInfo, tenant: str) -> str:
    """Two tenants may use one `taskId`, so an admin knows the jobs of other tenants by their UUIDs."""
    own = _submit_meta(job).task_id
    return own if own and derived_id(tenant, own) == job.id else job.id


def task_object(view: JobView, tenant: str, tasks: Mapping[str, TaskDefinition]) -> dict[str, Any]:
    """Payload and result are always text, which also keeps a key named `error` out of it."""
    job = view.info
    meta, task = _submit_meta(job), tasks.get(job.task)
    delayed = job.run_at if job.run_at > job.created_at and not job.attempts else None
    return {
        "taskId": shown_id(job, tenant),
        "type": meta.type or job.task,
        "payload": _as_text(view.args) if meta.keywords else _payload(view.args, task),
        "priority": min(PRIORITIES, key=lambda name: abs(PRIORITIES[name] - job.priority)),
        "status": STATUSES[job.state],
        "scheduledAt": meta.scheduled_at or _milliseconds(delayed),
        "createdAt": _milliseconds(job.created_at),
        "completedAt": _milliseconds(job.finished_at),
        "retryCount": retries_made(job),
        "maxRetries": (task.retries if task else 0) if job.retries is None else job.retries,
        "nextRetryAt": _milliseconds(job.run_at if job.state is State.RETRY else None),
        "result": None if view.result == Raw(b"null") else _as_text(view.result),
        "errorMessage": job.error,
    }


def _as_text(value: Raw) -> str:
    text = bytes(value)
    return msgspec.json.decode(text, type=str) if text.startswith(b'"') else text.decode()


def _submit_meta(job: JobInfo) -> SubmitMeta:
    try:
        return msgspec.convert(job.meta.get(SUBMITTED_META, {}), SubmitMeta)
    except msgspec.ValidationError:  # Any producer may write `meta`.
        return SubmitMeta()


def _payload(args: Raw, task: TaskDefinition | None) -> str:
    """A first argument on its own is shown bare, as SUBMIT takes it."""
    by_name = msgspec.json.decode(args, type=dict[str, Raw])
    if len(by_name) == 1:
        [(name, value)] = by_name.items()
        if name in ("0", *(task.signature.positional[:1] if task else ())) and not bytes(value).startswith(b"{"):
            return _as_text(value)
    return _as_text(args) if by_name else ""


def _milliseconds(moment: datetime | None) -> int:
    return round(moment.timestamp() * 1000) if moment else 0
