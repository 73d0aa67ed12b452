"""Fairness, where Redis differs from the other stores."""

import pytest

from tests.store.conformance.kit import Worker, add_many, new

pytestmark = pytest.mark.stores("redis")


def test_a_worker_gives_a_queue_its_turns_although_another_keeps_serving_it(store, place, connect):
    for queue in ("a", "b"):
        add_many(store, 10, queue=queue)
    both, other, served = Worker(store), Worker(connect(place.url, place.namespace)), []
    for _ in range(4):
        assert other.claim(queues=("a",))
        served += [job.queue for job in both.take()]
    assert served == ["a", "b", "a", "b"]


def test_more_queues_than_are_read_at_once_each_get_one_turn_in_a_round(store):
    queues = [f"queue {number:03}" for number in range(96)]
    store.insert([new(queue=queue) for queue in queues * 2])
    worker = Worker(store)
    assert [job.queue for count in (32, 70, 100) for job in worker.ask(count).jobs] == queues * 2


def test_workers_that_each_claim_once_do_not_all_start_with_the_same_tenant(store, place, connect):
    for tenant in ("a", "b", "c"):
        add_many(store, 3, tenant=tenant)
    served = [job.tenant for _ in range(3) for job in Worker(connect(place.url, place.namespace)).take()]
    assert served == ["a", "b", "c"]
