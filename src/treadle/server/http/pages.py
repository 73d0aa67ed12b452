"""The dashboard's files and those of /docs. All their links are relative, so they work under any prefix."""

from pathlib import Path

from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

_SWAGGER = Path(__file__).parent / "swagger"
_DASHBOARD = Path(__file__).parent.parent / "dashboard"


def routes() -> list[BaseRoute]:
    # One mount at the root would take every request that the API should refuse with its own words.
    return [
        _file("/", _DASHBOARD / "index.html"),
        *(_file(f"/{file.name}", file) for file in _DASHBOARD.glob("*.*")),
        Mount("/assets", GZipMiddleware(StaticFiles(directory=_DASHBOARD / "assets", check_dir=False))),
        _file("/docs", _SWAGGER / "index.html"),
        _file("/docs/start.js", _SWAGGER / "start.js"),
        Mount("/docs/assets", StaticFiles(packages=[("fastapi_offline", "static")])),
    ]


def _file(path: str, file: Path) -> Route:
    async def send(request: Request) -> FileResponse:
        return FileResponse(file)

    return Route(path, send)
