"""The store's load does not grow with the dashboards that are open, and one tenant's flood delays no other."""

import asyncio
import threading

import pytest

from treadle._service import Caller, Service
from treadle._service.service import THREADS
from treadle.server.http.site import Site
from treadle.server.http.visit import Visit

pytestmark = pytest.mark.stores("sqlite")


def test_many_who_ask_the_same_share_one_read_and_see_a_change_at_once(app):
    service, reads, asked = Service(app), [], threading.Event()

    def paused():
        asked.wait()
        reads.append(set(app._client.store.paused()))
        return reads[-1]

    async def watch():
        everyone = asyncio.gather(*(service.share(paused) for _ in range(100)))
        asyncio.get_running_loop().call_soon(asked.set)
        assert await everyone == [set()] * 100
        await service.change(app.admin.pause, "mail")
        assert await service.share(paused) == {"mail"}

    asyncio.run(watch())
    assert len(reads) == 2


def test_a_tenants_flood_leaves_threads_for_others(app):
    site, served = Site(Service(app)), threading.Event()

    async def flood():
        stuck = asyncio.gather(*(Visit(None, site, Caller("loud")).call(served.wait, 30) for _ in range(3 * THREADS)))
        await asyncio.create_task(Visit(None, site, Caller("quiet")).call(served.set))
        assert all(await stuck)

    asyncio.run(flood())
