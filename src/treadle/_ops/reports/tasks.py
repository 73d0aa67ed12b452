"""The tasks that a caller may enqueue, with their parameters as JSON Schema."""

import inspect
from contextlib import suppress
from inspect import Parameter
from typing import Any

import msgspec
from msgspec import Struct

from treadle._client.client import Client
from treadle._model.values.signature import Signature
from treadle._ops.callers import Caller
from treadle._ops.visibility import visible_tasks


class Task(Struct):
    name: str
    doc: str | None
    queue: str
    priority: int
    parameters: dict[str, Any]


def tasks(client: Client, caller: Caller) -> list[Task]:
    listed = []
    for name, task in sorted(visible_tasks(client, caller).items()):
        if name == task.name:
            parameters: dict[str, Any] = {"type": "object"}
            with suppress(Exception):  # An annotation may have no schema, which should not hide the other tasks.
                parameters = _schema(task.signature)
            listed.append(Task(name, inspect.getdoc(task.function), task.queue, task.priority, parameters))
    return listed


def _schema(signature: Signature) -> dict[str, Any]:
    from pydantic import TypeAdapter

    parameters = signature.parameters
    named = [each for each in parameters if each.kind not in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)]
    lists, definitions = TypeAdapter.json_schemas(
        [(each.name, "validation", signature.codec_of(each.name).adapter) for each in named]
    )
    return {
        "type": "object",
        "properties": {each.name: lists[each.name, "validation"]["items"] | _default(each) for each in named},
        "required": [each.name for each in named if each.default is each.empty],
        "additionalProperties": any(each.kind is Parameter.VAR_KEYWORD for each in parameters),
        **definitions,
    }


def _default(parameter: Parameter) -> dict[str, Any]:
    with suppress(TypeError):  # The parameter has no default, or none that JSON can show.
        return {"default": msgspec.to_builtins(parameter.default)}
    return {}
