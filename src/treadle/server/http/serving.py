"""Running the application on a port, inside an event loop that is someone else's."""

import asyncio
import socket
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import uvicorn

from treadle._base.system import allow_open_files
from treadle.server.http.application import application
from treadle.server.http.connection import Connection, Crowd
from treadle.server.http.site import Site
from treadle.server.service import Service

MAX_CONNECTIONS = 4_000
IDLE_SECONDS = 75  # Longer than load balancers keep theirs, so that we never close one as they reuse it.
STOP_SECONDS = 5


@asynccontextmanager
async def serving(service: Service, listener: socket.socket, allow_hosts: Collection[str] = ()) -> AsyncIterator[None]:
    """On leaving, requests that are under way get their answers. Signals are left to the caller."""
    site = Site(service)
    connection: Any = partial(Connection, Crowd(allow_open_files(2 * MAX_CONNECTIONS) // 2))
    config = uvicorn.Config(
        application(site, allow_hosts),
        http=connection,
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,
        server_header=False,
        timeout_keep_alive=IDLE_SECONDS,
        timeout_graceful_shutdown=STOP_SECONDS,
    )
    config.load()
    server = uvicorn.Server(config)
    server.lifespan = config.lifespan_class(config)
    await server.startup([listener])
    ticking = asyncio.create_task(server.main_loop())
    try:
        yield
    finally:
        site.stopping = server.should_exit = True
        await ticking
        await server.shutdown()
