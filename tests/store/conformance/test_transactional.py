"""Inserting on a caller's connection.

Rules: T1, T3, T4, T5.
"""

import re
import sqlite3
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.store.conformance.kit import add, found, ids, new
from tests.store.postgres.kit import insert_statements
from treadle.errors import InvalidOption

SQL_STORES = pytest.mark.stores("sqlite", "postgres")


@SQL_STORES
@pytest.mark.parametrize("end", ["commit", "rollback"])
def test_jobs_commit_or_roll_back_with_the_callers_transaction(store, caller, end):
    jobs = [new(), new()]
    assert insert_statements(store, caller, jobs) == ids(jobs)
    assert found(store) == []
    getattr(caller, end)()
    assert found(store) == (ids(jobs)[::-1] if end == "commit" else [])


@SQL_STORES
def test_parameters_are_written_so_that_any_driver_can_take_them(store, caller, kind):
    def execute(sql, parameters):
        if kind == "postgres":
            assert re.findall("%.?", sql) == ["%s"] * len(parameters)
            assert all(type(parameter) is str for parameter in parameters)
        else:
            assert sql.count("?") == len(parameters)
        return caller.execute(sql, parameters)

    jobs = [first := new(queue="100%", idempotency_key="?"), new(after=(first.id,), limit_key="%s")]
    assert insert_statements(store, SimpleNamespace(execute=execute), jobs) == ids(jobs)


@pytest.mark.stores("sqlite", "redis")
def test_a_store_refuses_a_transaction_that_it_cannot_share(store):
    with closing(sqlite3.connect(":memory:")) as other, pytest.raises(InvalidOption, match="connection"):
        insert_statements(store, other, [new()])


@SQL_STORES
def test_a_unique_job_is_not_claimed_until_the_transaction_with_its_duplicate_ends(store, worker, caller):
    waiting = add(store, unique_key="key")
    caller.execute("BEGIN")
    assert insert_statements(store, caller, [new(unique_key="key")]) == [waiting]
    with ThreadPoolExecutor() as pool:
        claim = pool.submit(worker.claim)
        done, _ = wait([claim], timeout=0.2)  # A store may skip the job, or make the claim wait.
        caller.commit()
    assert not done or claim.result() == []
    assert claim.result() + worker.claim() == [waiting]
