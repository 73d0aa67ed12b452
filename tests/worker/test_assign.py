from hypothesis import given
from hypothesis import strategies as st

from treadle._worker.supervisor.assign import Share, deal


@st.composite
def children(draw):
    slots = draw(st.integers(0, 8))
    queued = draw(st.integers(0, 10)) if slots else 0
    room = draw(st.just(float("inf")) | st.integers(1, 10))
    return Share(slots, slots + queued, room, tied_up=draw(st.integers(0, slots)))


@given(st.integers(0, 60), st.lists(children(), max_size=5), st.integers(-3, 20))
def test_each_job_is_dealt_once_and_in_order_within_the_room_and_the_free_slots(jobs, shares, free):
    slots = sum(share.slots for share in shares)
    left = deal(range(jobs), shares, free)

    assert sorted(left + [job for share in shares for job in share.dealt]) == list(range(jobs))
    assert sum(share.slots for share in shares) <= slots + max(free, 0)
    for share in shares:
        assert share.dealt == sorted(share.dealt)
        assert len(share.dealt) <= share.room
        assert share.slots <= share.jobs + len(share.dealt)
        assert share.slots or not share.jobs + len(share.dealt)


@given(st.integers(0, 60), st.lists(children(), max_size=5), st.integers(0, 20))
def test_no_slot_stays_free_while_a_job_waits(jobs, shares, free):
    slots = sum(share.slots for share in shares)
    left = deal(range(jobs), shares, free)

    if sum(share.slots for share in shares) < slots + free:
        assert not any(share.has_queue or (left and share.has_room) for share in shares)


def test_free_slots_go_to_the_child_with_the_fewest():
    shares = [Share(3, 3, 99), Share(0, 0, 99)]
    assert deal("abcde", shares, free=5) == []
    assert [share.slots for share in shares] == [4, 4]


def test_held_jobs_go_where_slots_are_turning_over():
    shares = [Share(4, 4, 99, tied_up=4), Share(4, 4, 99, tied_up=3), Share(3, 3, 99)]
    assert deal(range(8), shares, free=0) == []
    assert [len(share.dealt) for share in shares] == [0, 2, 6]


def test_slots_that_lenders_took_back_come_from_the_fullest_child():
    shares = [Share(1, 5, 99), Share(4, 9, 99)]
    deal([], shares, free=-2)
    assert [share.slots for share in shares] == [1, 2]
