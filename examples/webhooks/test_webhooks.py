import json
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import httpx
import pytest

import webhooks
from webhooks import HOUR, deliver

SHOP, BANK = "http://shop.test/", "http://bank.test/"


@pytest.fixture
def endpoints(monkeypatch):
    """Each endpoint gives its `refusals` first, and then notes the events that it accepts."""
    refusals, accepted = {SHOP: [], BANK: []}, {SHOP: [], BANK: []}

    def answer(request):
        if refusals[url := str(request.url)]:
            return refusals[url].pop(0)
        accepted[url].append(json.loads(request.content)["number"])
        return httpx.Response(204)

    monkeypatch.setattr(webhooks, "web", httpx.AsyncClient(transport=httpx.MockTransport(answer)))
    return refusals, accepted


@pytest.mark.parametrize("as_date", [False, True])
def test_a_busy_endpoint_gets_its_events_later_and_in_order(treadle_queue, endpoints, as_date):
    refusals, accepted = endpoints
    wait = format_datetime(datetime.now(UTC) + timedelta(hours=2), usegmt=True) if as_date else str(2 * HOUR)
    refusals[SHOP].append(httpx.Response(429, headers={"Retry-After": wait}))
    for number in range(3):
        deliver.enqueue(SHOP, {"number": number})
        deliver.enqueue(BANK, {"number": number})

    for expected in [], [], [0, 1, 2]:
        treadle_queue.drain()
        assert accepted == {SHOP: expected, BANK: [0, 1, 2]}
        treadle_queue.advance(HOUR + 60)


def test_each_endpoint_has_its_own_rate(treadle_queue, endpoints):
    _, accepted = endpoints
    webhooks.app.admin.set_limit(deliver.name, value=BANK, rate="2/h")
    for number in range(3):
        deliver.enqueue(SHOP, {"number": number})
        deliver.enqueue(BANK, {"number": number})
    treadle_queue.drain()
    assert accepted == {SHOP: [0, 1, 2], BANK: [0, 1]}


def test_after_three_days_an_event_is_dead_and_the_next_waits_for_it(treadle_queue, endpoints):
    refusals, accepted = endpoints
    refusals[SHOP] += [httpx.Response(500)] * 76
    first, second = (deliver.enqueue(SHOP, {"number": number}) for number in range(2))
    while treadle_queue.drain() and first.info().state == "retry":
        treadle_queue.advance(first.info().run_at - first.info().attempts[-1].finished_at)
    assert (first.info().finished_at - first.info().created_at).days == 3
    assert f"behind job {first.id} (dead" in second.info().wait_reason

    first.retry()
    treadle_queue.drain()
    assert accepted[SHOP] == [0, 1]
