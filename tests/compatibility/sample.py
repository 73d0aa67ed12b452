"""What the kept stores hold. Those of past releases name these tasks, so none may be renamed or removed."""

import dataclasses
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import msgspec

from treadle import App, GiveUp, Limit, current_job
from treadle._client.connection import store_of
from treadle._ops.keys import Keys

FAR = timedelta(days=50 * 365)


def add(a: int, b: int) -> int:
    current_job().progress(1, 2, "half")
    return a + b


def price(amount: Decimal, at: datetime, note: bytes) -> Decimal:
    return 2 * amount


def fail(for_good: bool) -> None:
    raise GiveUp("no way") if for_good else ValueError("not yet")


def total() -> int:
    return sum(job.result for job in current_job().upstream)


def open_app(url, namespace):
    app = App(url, namespace=namespace, retention=FAR)
    app.task(add, name="add")
    app.task(add, name="limited", limit=Limit(concurrency=1, rate="100/s", by="a"))
    app.task(add, name="unique", unique=True)
    app.task(price, name="price")
    app.task(fail, name="fail", backoff=FAR)
    app.task(total, name="total")
    return app


def fill(app):
    """Jobs in every state, and all else that a store keeps. Returns a tenant's key."""
    add, fail = app.ref("add"), app.ref("fail")
    with app.worker():
        done = add.using(idempotency_key="once", meta={"é": [1]}, tenant="acme").enqueue(1, 2)
        retrying, dead = fail.enqueue(False), fail.enqueue(True)
        add.using(after=[dead]).enqueue(0, 0)
        done.result(timeout=30)
        while (retrying.info().state, dead.info().state) != ("retry", "dead"):
            pass
    add.using(delay=FAR, priority="high").enqueue(3, 4)
    add.enqueue(5, 6).cancel()
    add.using(queue="paused").enqueue(7, 8)
    app.admin.pause("paused")
    app.ref("price").enqueue(Decimal("1.10"), datetime(2030, 1, 1, tzinfo=UTC), b"\0")
    parts = [app.ref("limited").using(tenant="acme", group="parts").enqueue(1, n) for n in range(3)]
    app.ref("total").using(tenant="acme", after=[done, *parts]).enqueue()
    app.admin.set_tenant("acme", weight=3, max_concurrent=2, max_pending=100)
    app.admin.schedule("leap", add.prepare(9, 9), cron="0 3 29 2 *", tz="Europe/Berlin")
    app.admin.schedule("rare", add.prepare(9, 9), every=FAR)
    return Keys(app._client).create("acme")


def contents(app):
    """As JSON's types, without what depends on the time of reading."""
    admin = app.admin
    return msgspec.json.decode(
        msgspec.json.encode(
            {
                "jobs": [dataclasses.replace(job, wait_reason=None) for job in admin.jobs()],
                "stats": admin.stats(),
                "tenants": admin.tenants(),
                "schedules": [dataclasses.replace(each, next_run=None) for each in admin.schedules()],
                "totals": store_of(app._client).lasting_totals(),
            }
        )
    )
