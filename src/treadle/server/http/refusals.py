"""From exceptions to answers, each of which is `{"detail": "..."}`."""

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from treadle._ops.callers import explain
from treadle._ops.errors import Forbidden, OverQuota, TooLarge, Unauthorized, WrongState
from treadle.errors import InvalidJob, InvalidOption, JobNotFound, StoreError
from treadle.server.budget import OverBudget
from treadle.server.http.replies import CALLER, problem

_STATUSES = {Forbidden: 403, JobNotFound: 404, WrongState: 409, TooLarge: 413, InvalidJob: 422, InvalidOption: 422}


def install(api: FastAPI) -> None:
    ours = (*_STATUSES, Unauthorized, OverQuota, OverBudget, StoreError)
    for kind in (*ours, HTTPException, RequestValidationError, ClientDisconnect, Exception):
        api.add_exception_handler(kind, _refusal)


async def _refusal(request: Request, error: Exception) -> Response:
    match error:
        case HTTPException(status_code=404):
            return problem(404, "There is no such route. /docs lists them.")
        case HTTPException(status_code=405):
            return problem(
                405, f"This route does not take {request.method}. See /docs.", _allowed(request) or error.headers
            )
        case HTTPException():
            return problem(error.status_code, error.detail, error.headers)
        case RequestValidationError():
            return problem(422, " ".join(f"{each['loc'][1]}: {each['msg']}." for each in error.errors()))
        case Unauthorized():
            return problem(401, str(error), {"WWW-Authenticate": "Bearer"})
        case OverQuota():
            return problem(429, str(error), {"Retry-After": str(error.retry_in)})
        case OverBudget():
            return problem(429, str(error), {"Retry-After": "1"})
        case StoreError():
            return problem(503, explain(request.scope.get(CALLER), error), {"Retry-After": "2"})
        case ClientDisconnect():
            return problem(400, "The connection ended before the body did.")
    for kind, status in _STATUSES.items():
        if isinstance(error, kind):
            return problem(status, str(error))
    return problem(500, "The server failed. Its log says why.")  # Starlette raises it again, for the log.


def _allowed(request: Request) -> dict[str, str] | None:
    """Starlette names only the methods of the first route that matches the path."""
    paths, path = request.app.openapi()["paths"], request.scope["path"].removeprefix(request.scope.get("root_path", ""))
    path = path.replace("/api/own/", "/api/admin/")
    methods = paths.get(path) or paths.get(path.rpartition("/")[0] + "/{id}")
    return {"Allow": ", ".join(sorted(methods)).upper()} if methods else None
