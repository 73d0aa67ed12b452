"""The work of a call, in steps of SQLite's virtual machine, does not grow with what else is stored."""

import pytest

from tests.store.conformance.kit import ANY_STATE, HOUR, YEAR, Worker, add, add_many, new
from treadle._store.records import Filter, State

pytestmark = pytest.mark.stores("sqlite")

CROWD = 1_000
FILTERS = [
    Filter(),
    Filter(frozenset({State.RUNNING})),
    Filter(queue="mine"),
    Filter(task="task"),
    Filter(tenant="default"),
    Filter(tenant="mine"),
    Filter(tenant="mine", queue="mine"),
    Filter(group="mine"),
    Filter(queue="absent"),
]


def steps(store, call):
    count = 0

    def step():
        nonlocal count
        count += 1

    connections = store._db._writer[0].raw, store._db._reader.raw
    for connection in connections:
        connection.set_progress_handler(step, 1)
    call()
    for connection in connections:
        connection.set_progress_handler(None, 1)
    return count


def crowd(store, kind, count):
    match kind:
        case "future":
            add_many(store, count, queue="mine", priority=9, delay=YEAR, expires_in=YEAR)
        case "paused":
            store.set_paused("paused", True)
            add_many(store, count, queue="paused")
        case "parked":
            add_many(store, count, queue="mine", task="unknown", priority=9)
            Worker(store, tasks=()).claim()
        case "other queue":
            add_many(store, count, queue="other", tenant="other", group="other")
        case "finished":
            add_many(store, count, queue="mine", priority=9)
            worker = Worker(store)
            worker.finish(worker.claim(count), State.COMPLETED)
        case "backlog":
            add_many(store, count, queue="mine", tenant="mine", group="mine", priority=-9)


def costs(store, worker, queues):
    jobs = add_many(store, 10, queue="mine", tenant="mine", group="mine")
    store.now()
    calls = {f"find {where}": lambda where=where: store.find(where, 5) for where in FILTERS} | {
        "claim": lambda: worker.claim(5, ahead=5, queues=queues),
        "get": lambda: (store.get(jobs), store.states(jobs)),
        "workers": lambda: (store.workers(), store.claims(), store.claims(worker.id), store.counts()),
        "upkeep": lambda: (store.heartbeat(worker.profile, YEAR), store.abandoned(), store.sweep(HOUR)),
        "settle": lambda: (worker.note(jobs[0]), worker.release(jobs[0]), worker.finish(jobs[1:])),
        "keys": lambda: jobs.extend(add(store, idempotency_key="i", unique_key="u") for _ in range(2)),
        "operate": lambda: [act(jobs, ANY_STATE) for act in (store.cancel, store.retry, store.delete)],
    }
    return {name: steps(store, call) for name, call in calls.items()}


@pytest.mark.parametrize("others", ["future", "paused", "parked", "other queue", "finished", "backlog"])
def test_no_call_works_harder_behind_a_crowd(store, worker, others):
    queues = ("mine",) if others == "other queue" else None
    crowd(store, others, 20)
    costs(store, worker, queues)
    few = costs(store, worker, queues)
    crowd(store, others, CROWD)
    many = costs(store, worker, queues)
    assert {name: (few[name], many[name]) for name in few if not 0 < many[name] <= 1.5 * few[name]} == {}


def test_a_claim_works_no_harder_among_many_tenants(store, worker):
    def claim_among(tenants):
        store.insert([new(tenant=f"{tenants}-{n}") for n in range(tenants)])
        store.now()
        return steps(store, lambda: worker.claim(10))

    few = claim_among(20)
    assert claim_among(1_000) <= 1.5 * few
