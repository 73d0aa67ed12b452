import httpx
import pytest

from web import app, lifespan


@pytest.fixture
async def client():
    async with lifespan(app), httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://shop") as client:
        yield client


@pytest.mark.anyio
async def test_an_order_is_packed(client, treadle_queue):
    placed = await client.post("/orders", json={"reference": "A-1", "quantity": 2})
    assert await treadle_queue.adrain() == 1

    events = await client.get(placed.json()["progress"])
    assert events.text == 'data: {"state":"completed","packed":2}\n\n'
