import json
import sys

import pytest

# The web server and the worker are traced as docs/tracing.md says, with a file for a collector.
TRACED = """
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter
    from treadle.contrib.otel import instrument

    exporter = ConsoleSpanExporter(out=open("spans", "a"), formatter=lambda span: span.to_json(indent=None) + "\\n")
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=50))
    trace.set_tracer_provider(provider)

    from tasks import jobs
    from web import app

    instrument(jobs)
"""
TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


@pytest.mark.slow
@pytest.mark.stores("sqlite", "postgres")
def test_an_order_commits_with_its_job_which_is_followed_traced_and_listed(project, place, app, copy_example, serve):
    copy_example("fastapi_shop")
    project.write("traced.py", TRACED)
    project.env["DATABASE_URL"] = place.url.replace("://", "+aiosqlite://" if place.kind == "sqlite" else "+asyncpg://")
    shop = serve(sys.executable, "-m", "uvicorn", "traced:app", "--port", "0")

    order = {"reference": place.namespace, "quantity": 3}
    placed = shop.post("/orders", json=order, headers={"traceparent": f"00-{TRACE}-00f067aa0ba902b7-01"})
    assert (placed.status_code, shop.post("/orders", json=order).status_code) == (201, 409)
    assert app.admin.stats().total == 1

    with shop.stream("GET", placed.json()["progress"]) as stream:
        events = (json.loads(line.removeprefix("data:")) for line in stream.iter_lines() if line.startswith("data:"))
        assert next(events) == {"state": "pending", "packed": 0}
        worker = project.worker("traced")
        assert [*events][-1] == {"state": "completed", "packed": 3}

    key = project.treadle("keys", "create", "--admin", "--app", "tasks").stdout.strip()
    assert "<title>" in shop.get("/queue", follow_redirects=True).text
    assert shop.get("/queue/api/admin/jobs").status_code == 401
    assert "tasks.pack" in shop.get("/queue/api/admin/jobs", headers={"Authorization": f"Bearer {key}"}).text

    worker.popen.terminate()
    assert worker.wait() == 0
    spans = [json.loads(line) for line in (project.folder / "spans").read_text().splitlines()]
    traced = {span["name"] for span in spans if span["context"]["trace_id"] == f"0x{TRACE}"}
    assert traced >= {"POST /orders", "create default", "process default"}

    app.admin.delete(state="completed")
    assert [shop.get(path).status_code for path in (placed.json()["progress"], "/orders/none/progress")] == [410, 404]
