"""The store's load does not grow with the dashboards that are open, and one tenant's flood delays no other."""

import asyncio
import threading
from contextlib import AsyncExitStack

import pytest

from treadle._client.connection import store_of
from treadle._ops import queues
from treadle._ops.callers import ADMIN, Caller
from treadle._ops.keys import Keys
from treadle.server.line.session import Session
from treadle.server.service import THREADS, Service

pytestmark = pytest.mark.stores("sqlite")


def test_many_who_ask_the_same_share_one_read_and_see_a_change_at_once(app):
    service, reads, asked = Service(app), [], threading.Event()

    def paused():
        asked.wait()
        reads.append(set(store_of(app._client).paused()))
        return reads[-1]

    async def watch():
        everyone = asyncio.gather(*(service.shared_read(paused) for _ in range(100)))
        asyncio.get_running_loop().call_soon(asked.set)
        assert await everyone == [set()] * 100
        await service.change(ADMIN, queues.set_paused, "mail", True)
        assert await service.shared_read(paused) == {"mail"}

    asyncio.run(watch())
    assert len(reads) == 2


def test_a_tenants_flood_leaves_threads_for_others(app):
    service, served = Service(app), threading.Event()

    async def flood():
        stuck = asyncio.gather(*(service.call(Caller("loud"), lambda *_: served.wait(30)) for _ in range(3 * THREADS)))
        await asyncio.create_task(service.call(Caller("quiet"), lambda *_: served.set()))
        assert all(await stuck)

    asyncio.run(flood())


def test_the_line_protocol_has_the_same_share_of_threads(app):
    service, keys = Service(app), Keys(app._client)

    async def flood():
        loud, quiet = Session(service, print), Session(service, print)
        await loud.answer(f"AUTH {keys.create('loud')}")
        await quiet.answer(f"AUTH {keys.create('quiet')}")
        async with AsyncExitStack() as turns:
            for _ in range(THREADS // 4):
                await turns.enter_async_context(service._thread_permit(Caller("loud")))
            waiting = asyncio.create_task(loud.answer("LIST"))
            assert [await quiet.answer("LIST") for _ in range(10)] == [b"[]"] * 10
            assert not waiting.done()
        assert await waiting == b"[]"

    asyncio.run(flood())
