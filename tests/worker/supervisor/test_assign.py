from hypothesis import given
from hypothesis import strategies as st

from treadle._worker.supervisor.assign import Allocation, assign


@st.composite
def children(draw):
    slots = draw(st.integers(0, 8))
    queued = draw(st.integers(0, 10)) if slots else 0
    jobs_left = draw(st.just(float("inf")) | st.integers(1, 10))
    return Allocation(slots, slots + queued, jobs_left, slow_slots=draw(st.integers(0, slots)))


@given(st.integers(0, 60), st.lists(children(), max_size=5), st.integers(-3, 20))
def test_each_job_is_assigned_once_and_in_order_within_jobs_left_and_the_free_slots(jobs, allocations, free):
    slots = sum(allocation.slots for allocation in allocations)
    left = assign(range(jobs), allocations, free)

    assert sorted(left + [job for allocation in allocations for job in allocation.assigned]) == list(range(jobs))
    assert sum(allocation.slots for allocation in allocations) <= slots + max(free, 0)
    for allocation in allocations:
        assert allocation.assigned == sorted(allocation.assigned)
        assert len(allocation.assigned) <= allocation.jobs_left
        assert allocation.slots <= allocation.jobs + len(allocation.assigned)
        assert allocation.slots or not allocation.jobs + len(allocation.assigned)


@given(st.integers(0, 60), st.lists(children(), max_size=5), st.integers(0, 20))
def test_no_slot_stays_free_while_a_job_waits(jobs, allocations, free):
    slots = sum(allocation.slots for allocation in allocations)
    left = assign(range(jobs), allocations, free)

    if sum(allocation.slots for allocation in allocations) < slots + free:
        assert not any(allocation.has_queue or (left and allocation.takes_jobs) for allocation in allocations)


def test_free_slots_go_to_the_child_with_the_fewest():
    allocations = [Allocation(3, 3, 99), Allocation(0, 0, 99)]
    assert assign("abcde", allocations, free=5) == []
    assert [allocation.slots for allocation in allocations] == [4, 4]


def test_prefetched_jobs_go_where_slots_free_up_quickly():
    allocations = [Allocation(4, 4, 99, slow_slots=4), Allocation(4, 4, 99, slow_slots=3), Allocation(3, 3, 99)]
    assert assign(range(8), allocations, free=0) == []
    assert [len(allocation.assigned) for allocation in allocations] == [0, 2, 6]


def test_slots_that_lenders_took_back_come_from_the_fullest_child():
    allocations = [Allocation(1, 5, 99), Allocation(4, 9, 99)]
    assign([], allocations, free=-2)
    assert [allocation.slots for allocation in allocations] == [1, 2]
