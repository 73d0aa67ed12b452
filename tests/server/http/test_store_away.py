"""While the store is away requests get 503, and afterwards the same process serves again."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.server.http.calls import answer, ids, post, refusal, submit
from tests.support.proxy import Proxy
from tests.support.servers import Server
from tests.support.waiting import until
from treadle._ops.keys import Keys

pytestmark = pytest.mark.slow

SERVE = ("serve", "treadle.demo:app")


@pytest.mark.stores("postgres", "redis")
@pytest.mark.parametrize("fault", ["cut", "stall"])
def test_the_network_fails(project, place, app, kind, request, fault):
    port, key = request.getfixturevalue(f"shared_{kind}").port, Keys(app._client).create("default")
    with Proxy(port) as proxy:
        url = place.url.replace(f":{port}", f":{proxy.port}") + "?timeout=1"
        server = Server(project, *SERVE, env={"TREADLE_URL": url})
        with server.client("default") as admin, server.client(key=key) as tenant, ThreadPoolExecutor(8) as threads:
            first = submit(tenant)
            getattr(proxy, fault)(new=True)
            until(lambda: admin.get("/health").status_code == 503)
            paths = ["/api/jobs", f"/api/jobs/{first}?wait=5", "/api/queue/stats", "/metrics"]
            answers = [threads.submit(admin.get, path) for path in paths]
            answers += [threads.submit(post, client, idempotency_key="again") for client in (admin, tenant)]
            with admin.stream("GET", "/api/admin/events") as events:
                assert next(events.iter_lines()) == "event: unavailable"
            for each in answers:
                refusal(each.result(), 503)
                assert each.result().headers["Retry-After"]
            assert str(proxy.port) not in answers[-1].result().text

            proxy.resume()
            second = until(lambda: post(tenant, idempotency_key="again").json().get("id"))
            until(lambda: admin.get("/health").status_code == 200)
            assert until(lambda: (page := tenant.get("/api/jobs")).is_success and ids(page)) == [second, first]
    assert "Traceback" not in server.process.output


@pytest.mark.stores("sqlite")
def test_another_program_holds_the_file(project, place, tmp_path):
    server = Server(project, *SERVE, env={"TREADLE_URL": f"{place.url}?timeout=1"})
    with server.client("default") as client, closing(sqlite3.connect(tmp_path / "jobs.db")) as other:
        first = submit(client)
        other.execute("BEGIN IMMEDIATE")
        refusal(post(client), 503)
        answer(client.get(f"/api/jobs/{first}"))
        other.rollback()
        assert [submit(client), first] == ids(client.get("/api/jobs"))
