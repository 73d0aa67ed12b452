"""Outages and damage, which each kind of store needs to be given in its own way.

Rules: G4, G5, C6, R1.
"""

import sqlite3
from contextlib import ExitStack, closing
from functools import partial
from urllib.parse import urlsplit

import pytest

from tests.store.conformance.kit import add, add_many, found, ids, state
from tests.support.proxy import Proxy
from treadle._model.records import State
from treadle._store.open import open_store
from treadle.errors import StoreUnavailable


@pytest.fixture
def outage(store, place):
    """A URL of the test's store, and functions that begin and end an outage there."""
    store.migrate()
    url = f"{place.url}{'&' if '?' in place.url else '?'}timeout=1"
    with ExitStack() as stack:
        if place.kind == "sqlite":
            other = stack.enter_context(closing(sqlite3.connect(place.url.removeprefix("sqlite:///"))))
            yield url, partial(other.execute, "BEGIN IMMEDIATE"), other.rollback
        else:
            proxy = stack.enter_context(Proxy(port := urlsplit(url).port))
            yield url.replace(f":{port}", f":{proxy.port}"), partial(proxy.cut, new=True), proxy.resume


@pytest.mark.parametrize("connected", [False, True])
def test_a_call_during_an_outage_is_unavailable_and_works_after_it(store, place, outage, connected):
    url, begin, end = outage
    if not connected:
        begin()
    with closing(open_store(url, place.namespace)) as handle:
        if connected:
            handle.set_paused("default", False)
            begin()
        with pytest.raises(StoreUnavailable):
            add(handle)
        end()
        assert [add(handle)] == found(store)


@pytest.mark.stores("sqlite", "redis")  # PostgreSQL's columns have types, so it can read every row.
def test_an_unreadable_job_is_left_out_and_a_claim_makes_it_dead(store, worker, place, request, caplog):
    damaged, healthy = add_many(store, 2)
    if place.kind == "sqlite":
        with closing(sqlite3.connect(place.url.removeprefix("sqlite:///"))) as other, other:
            other.execute("UPDATE treadle_jobs SET failures = 'many' WHERE id = ?", [damaged])
    else:
        with request.getfixturevalue("shared_redis").client() as other:
            other.hset(f"{{{place.namespace}}}:jobs", damaged, b"garbage")
    assert ids(store.get([damaged, healthy])) == [healthy]
    assert damaged in caplog.text
    assert worker.claim(2) == [healthy]
    assert state(store, damaged) is State.DEAD
