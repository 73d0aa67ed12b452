import json

import httpx

import crawler


def test_a_host_that_says_to_slow_down_holds_back_no_other(treadle_queue, monkeypatch, tmp_path):
    answers = {
        "http://busy.test/": [httpx.Response(429, headers={"Retry-After": "600"}), httpx.Response(200)],
        "http://busy.test/about": [httpx.Response(404)],
        "http://calm.test/": [httpx.Response(200)],
    }
    transport = httpx.MockTransport(lambda request: answers[str(request.url)].pop(0))
    monkeypatch.setattr(crawler, "web", httpx.AsyncClient(transport=transport))
    report = tmp_path / "report.json"

    crawler.visit("test", answers, depth=1, report=report)
    treadle_queue.drain()
    assert [job.state for job in treadle_queue.jobs()] == ["scheduled", "pending", "completed", "blocked"]

    treadle_queue.advance(600)
    treadle_queue.drain()
    assert json.loads(report.read_text()) == {
        "http://busy.test/": [],
        "http://busy.test/about": "GiveUp: status 404",
        "http://calm.test/": [],
    }
