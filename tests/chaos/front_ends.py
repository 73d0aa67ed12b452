"""A producer that goes through the front ends: `python -m tests.chaos.front_ends`.

It is `treadle serve`, with a thread that calls that server and uses Celery and Django. An answer that no fault excuses
ends the process with a traceback, which is a breach.
"""

import itertools
import json
import os
import random
import socket
import sys
import threading
import time
import traceback
from contextlib import suppress

import django
import httpx
import psycopg
from django.conf import settings
from django.db import InterfaceError, OperationalError, connection, transaction

from tests.chaos import celery_tasks, journal, tasks, transactions
from tests.chaos.journal import CanvasSent, Committed, Enqueued, RolledBack
from tests.chaos.workflow_tasks import answer, app
from tests.support.ports import free_port
from tests.support.waiting import PATIENCE, until
from treadle import StoreUnavailable
from treadle._cli.main import main
from treadle._ops.keys import Keys
from treadle.contrib.django import app as django_app

PAUSE = 1.0
DELAY = 4 * PAUSE  # Of the bounded tenant's jobs, which therefore often fill its quota.
AWAY = ("The store is away", "The store is too slow")
DASHBOARD = ("overview", "problems", "jobs", "jobs?search=f0", "jobs/count?state=dead", "failures", "tasks", "tenants")
DASHBOARD += ("limits", "schedules", "workers", "tasks/stats", "history")


class Caller:
    def __init__(self, port, line_port):
        keys = Keys(app._client)
        self._keys = {tenant: answer(keys.create, tenant) for tenant in ("acme", tasks.BOUNDED_TENANT, None)}
        self._lines = until(lambda: _connect(line_port), "the server", timeout=4 * PATIENCE).makefile("rw")
        self._http = httpx.Client(base_url=f"http://127.0.0.1:{port}/api", timeout=4 * PATIENCE, trust_env=False)
        self._pages = itertools.cycle(DASHBOARD)
        answer(self._say, f"AUTH {self._keys['acme']}")

    def take_turn(self):
        """A request that met an outage is sent again with the same key, and so must add nothing twice."""
        labels = [_label() for _ in range(4)]
        reply = answer(self._request, "acme", "POST", "/jobs/batch", {"jobs": [*map(_submission, labels)]})
        _note_enqueued(zip((job["id"] for job in reply["jobs"]), labels, strict=True))

        job = {"type": "quick", "payload": {"label": (label := _label())}, "idempotencyKey": label}
        _note_enqueued([(answer(self._say, f"SUBMIT {json.dumps(job)}")["taskId"], label)])

        job, due = _submission(label := _label()) | {"delay": DELAY}, time.time() + DELAY
        if reply := answer(self._request, tasks.BOUNDED_TENANT, "POST", "/jobs", job):
            _note_enqueued([(reply["id"], label)], due)

        answer(self._request, None, "GET", f"/admin/{next(self._pages)}")

    def _request(self, tenant, method, path, body=None):
        """Return None if the tenant's quota is full."""
        reply = self._http.request(method, path, json=body, headers={"Authorization": f"Bearer {self._keys[tenant]}"})
        if reply.status_code == 503 and (tenant is None or any(words in reply.text for words in AWAY)):
            raise StoreUnavailable(reply.text)
        if reply.status_code == 429 and tenant == tasks.BOUNDED_TENANT:
            return None
        assert reply.is_success, f"{method} {path}: {reply.status_code} {reply.text}"
        return reply.json()

    def _say(self, line):
        print(line, file=self._lines, flush=True)
        reply = json.loads(self._lines.readline())
        if reply.get("error", "").startswith(AWAY):
            raise StoreUnavailable(reply["error"])
        assert reply.get("status") == "ok", reply
        return reply


def _connect(port):
    with suppress(ConnectionRefusedError):
        return socket.create_connection(("127.0.0.1", port))


def _label():
    return f"f0.{os.urandom(8).hex()}"


def _submission(label):
    return {"job_type": "quick", "payload": {"label": label}, "idempotency_key": label}


def _note_enqueued(jobs, due=0):
    journal.own().write(*(Enqueued(job, label, due, []) for job, label in jobs))


def send_canvas():
    celery_tasks.send(canvas := _label(), tasks.CHORD_PARTS)
    journal.own().write(CanvasSent(canvas))


def set_up_django(url):
    """The project's database is the store's. Beside Redis it is one of its own, and jobs are stored at its commits."""
    url, _, _ = url.partition("?")
    if url.startswith("postgres"):
        given = psycopg.conninfo.conninfo_to_dict(url)
        database = {"ENGINE": "django.db.backends.postgresql", "OPTIONS": transactions.POSTGRES_OPTIONS}
        database |= {"NAME": given["dbname"], "USER": given["user"], "HOST": given["host"], "PORT": given["port"]}
    else:
        name = url.removeprefix("sqlite:///") if url.startswith("sqlite") else ":memory:"
        database = {"ENGINE": "django.db.backends.sqlite3", "NAME": name}
    settings.configure(DATABASES={"default": database}, INSTALLED_APPS=["treadle.contrib.django"], LOGGING_CONFIG=None)
    django.setup()


def order_in_django(commits):
    """A `confirming` job without its row is a breach. Beside Redis there are no rows, so only a rollback has one."""
    order, has_rows = _label(), transactions.are_possible(app.settings.url)
    try:
        with transaction.atomic():
            if has_rows:
                transactions.add_order(connection.cursor(), order)
            job = django_app.ref("confirming" if has_rows or not commits else "quick").enqueue(label=order)
            transaction.set_rollback(not commits)
    except (OperationalError, InterfaceError, psycopg.OperationalError) as error:
        raise StoreUnavailable(str(error)) from None
    finally:
        connection.close()
    if not commits:
        journal.own().write(RolledBack())
    elif has_rows:
        journal.own().write(Committed(order, time.time()))
    else:
        _note_enqueued([(job.id, order)])


def produce(port, line_port):
    try:
        caller = Caller(port, line_port)
        while True:
            caller.take_turn()
            with suppress(StoreUnavailable):
                order_in_django(commits=random.random() < 0.7)
                send_canvas()
            time.sleep(PAUSE)
    finally:
        traceback.print_exc()
        os._exit(1)


if __name__ == "__main__":
    set_up_django(app.settings.url)
    ports = free_port(), free_port()
    threading.Thread(target=produce, args=ports, daemon=True).start()
    flags = f"--port {ports[0]} --line-port {ports[1]} --log-level warning"
    sys.argv[1:] = f"serve tests.chaos.workflow_tasks:app {flags}".split()
    main()
