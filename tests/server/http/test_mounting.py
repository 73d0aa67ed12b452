"""`asgi_app` inside someone's own application."""

import re
import sys

import httpx
import pytest

from tests.server.http.calls import answer, ids, refusal
from tests.support.waiting import PATIENCE
from treadle import InvalidOption
from treadle._ops.keys import Keys
from treadle.server import Caller, asgi_app

pytestmark = pytest.mark.stores("sqlite")

HOST = """
    from fastapi import FastAPI

    from treadle.demo import app
    from treadle.server import Caller, asgi_app

    def sign_in(request):
        return {"staff": Caller(admin=True), "customer": Caller("acme")}.get(request.cookies.get("user"))

    async def sign_in_later(request):
        return sign_in(request)

    site = FastAPI()
    site.mount("/ops/queue", asgi_app(app, sign_in=sign_in))
    site.mount("/async", asgi_app(app, sign_in=sign_in_later))
    site.mount("/keys", asgi_app(app))
"""


@pytest.mark.slow
def test_it_works_under_a_prefix_with_the_hosts_sign_in_or_with_keys(project, app):
    project.write("host.py", HOST)
    host = project.start(sys.executable, "-m", "uvicorn", "host:site", "--port", "0")
    host.wait_for("CTRL+C")
    customer, staff = {"Cookie": "user=customer"}, {"Cookie": "user=staff"}
    with httpx.Client(base_url=re.search(r"http://\S+", host.output)[0], timeout=PATIENCE, trust_env=False) as client:
        for prefix in "/ops/queue", "/async":
            answer(client.get(f"{prefix}/health"))
            refusal(client.get(f"{prefix}/api/jobs"), 401)
            job = answer(client.post(f"{prefix}/api/jobs", json={"job_type": "echo"}, headers=customer), 201)
            assert job["tenant_id"] == "acme"
            refusal(client.get(f"{prefix}/api/admin/jobs", headers=customer), 403)
            assert ids(client.get(f"{prefix}/api/admin/jobs", headers=staff))[0] == job["id"]
            refusal(client.delete(f"{prefix}/api/jobs/{job['id']}", headers=customer | {"Origin": "null"}), 403)
            refusal(client.get(f"{prefix}/api/jobs", headers=customer | {"Authorization": "Bearer wrong"}), 401)

        refusal(client.get("/keys/api/jobs", headers=customer), 401)
        assert (
            len(
                ids(
                    client.get(
                        "/keys/api/jobs", headers={"Authorization": f"Bearer {Keys(app._client).create('acme')}"}
                    )
                )
            )
            == 2
        )

        assert answer(client.get("/ops/queue/openapi.json"))["servers"] == [{"url": "/ops/queue"}]
        for path in "/ops/queue", "/ops/queue/docs":
            page = client.get(path, follow_redirects=True)
            links = [page.url.join(link) for link in re.findall(r'(?:src|href)="(?!data:)([^"]+)"', page.text)]
            assert {(link.path.startswith("/ops/queue/"), client.get(link).status_code) for link in links} == {
                (True, 200)
            }
        with client.stream("GET", "/ops/queue/api/admin/events", headers=staff) as events:
            assert next(events.iter_lines()) == "event: overview"


def test_wrong_arguments_are_named(app):
    with pytest.raises(InvalidOption, match=r"treadle\.App"):
        asgi_app("shop:app")
    with pytest.raises(InvalidOption, match="sign_in"):
        asgi_app(app, sign_in=Caller(admin=True))
    with pytest.raises(InvalidOption, match="tenant, or admin=True"):
        Caller()
