"""The check of a query. FastAPI ignores what it does not expect, which would select more jobs than were meant."""

from collections.abc import Collection
from functools import cache
from typing import Any

from fastapi import FastAPI, Request

from treadle._base.text import shown
from treadle._model import checks
from treadle.errors import InvalidOption

# The tenant routes and the operators' routes have different words for these.
_SYNONYMS = {"status": "state", "state": "status", "job_type": "task", "tenant_id": "tenant", "page_size": "limit"}
_PAGING = {"page", "page_size", "cursor"}  # These select nothing, so a blank one can stand for its default.


def check_query(request: Request) -> None:
    if not request.scope["query_string"]:
        return
    route, parameters = request.scope["route"], _parameters(request.app)
    known = parameters[route.unique_id if route.unique_id in parameters else route.name]
    for name in request.query_params:
        values = request.query_params.getlist(name)
        if name not in known:
            hint = suggestion(name, known) if known else "It takes no parameters in its query."
            raise InvalidOption(f"This route has no parameter {shown(name)}. {hint}")
        if len(values) > 1 and known[name].get("type") != "array":
            raise InvalidOption(f"The parameter {name} is given more than once. Keep one.")
        if name not in _PAGING and not all(value.replace(",", " ").strip() for value in values):
            raise InvalidOption(f"The parameter {name} is empty. Give it a value, or leave it out.")


def suggestion(name: str, known: Collection[str]) -> str:
    synonym = _SYNONYMS.get(name.lower(), name)
    return checks.suggest(synonym if synonym in known else name, known)


@cache
def _parameters(api: FastAPI) -> dict[str, dict[str, Any]]:
    """The schema of each parameter, by its operation's id. For a route under a prefix, that is the route's name."""
    return {
        route["operationId"]: {
            each["name"]: each["schema"] for each in route.get("parameters", ()) if each["in"] == "query"
        }
        for methods in api.openapi()["paths"].values()
        for route in methods.values()
    }
