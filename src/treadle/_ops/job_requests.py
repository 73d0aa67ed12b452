"""From what a caller sends to a checked job."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from msgspec.structs import replace

from treadle._base.text import shown
from treadle._client.client import Client
from treadle._model import checks
from treadle._model.records import NewJob
from treadle._model.registry import TaskDefinition
from treadle._model.values import incoming
from treadle._model.values.signature import too_large
from treadle._ops.callers import Caller
from treadle._ops.errors import Forbidden, TooLarge
from treadle.errors import InvalidJob
from treadle.task import TaskRef, template_of

SMALL_ORDER = 8 * 2**10  # Bytes. Checking a larger one can take most of a second, which an event loop cannot spare.


@dataclass(slots=True)
class Order:
    """A payload that is an object is the task's keyword arguments, and any other its first. None leaves a field out."""

    payload: Any = None
    priority: int | str | None = None
    retries: int | None = None
    queue: str | None = None
    delay: float | None = None
    at: datetime | None = None
    idempotency_key: str | None = None
    meta: Mapping[str, Any] | None = None
    id: str | None = None


def reachable(client: Client, caller: Caller) -> dict[str, TaskDefinition]:
    """The tasks that the caller may enqueue, by name and by alias."""
    return {name: task for name, task in client.registry.tasks.items() if caller.admin or task.public}


def find_task(client: Client, caller: Caller, name: str, fallback: bool) -> TaskDefinition:
    """To a tenant, a task that is not public is one that does not exist."""
    if (task := client.registry.tasks.get(name.strip())) and (caller.admin or task.public):
        return task
    tasks = reachable(client, caller)
    if fallback and (task := next((task for task in tasks.values() if task.fallback), None)):
        return task
    kind = "task" if caller.admin else "public task"
    raise InvalidJob(f"There is no {kind} {shown(name)}. {checks.suggest(name, tasks)}")


def prepare(client: Client, caller: Caller, tenant: str, task: TaskDefinition, order: Order) -> NewJob:
    ref: TaskRef[..., Any] = TaskRef(client, template_of(task), task).using(
        tenant=tenant,
        priority=order.priority,
        retries=order.retries,
        queue=order.queue,
        delay=order.delay,
        at=order.at,
        idempotency_key=order.idempotency_key,
        meta=order.meta,
    )
    if not caller.admin:
        _require_modest(task, ref._template)
    args, kwargs = _arguments(task, order.payload, client.settings.max_payload)
    job = client.stamp(ref._build(tuple(args), kwargs))
    return job if order.id is None else replace(job, id=order.id)


def _require_modest(task: TaskDefinition, job: NewJob) -> None:
    if job.queue != task.queue:
        raise Forbidden("Only an admin may choose the queue. Leave it out.")
    if (job.retries or 0) > task.retries:
        raise Forbidden(f"Only an admin may give {task.name} more than its {task.retries} retries. Ask for fewer.")


def _arguments(task: TaskDefinition, payload: Any, max_payload: int) -> tuple[list[Any], dict[str, Any]]:
    """Rebuilt by the annotations, as a worker would: JSON has no datetimes or models."""
    signature = task.signature
    if payload is None or isinstance(payload, dict):
        named = signature.name_arguments((), payload or {})
    elif signature._positional or signature._rest:
        named = signature.name_arguments((payload,), {})
    else:
        raise InvalidJob(f"{task.name} has no first argument to take this payload. Send a JSON object, or no payload.")
    try:
        text = incoming.encode(named)
    except (ValueError, OverflowError, RecursionError):
        raise InvalidJob(f"{task.name}: the payload is nested too deeply, or has text that is not Unicode.") from None
    if len(text) > max_payload:
        raise TooLarge(str(too_large(task.name, text, max_payload)))
    return incoming.rebuild(signature, named)
