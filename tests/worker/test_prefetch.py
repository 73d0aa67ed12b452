from hypothesis import given
from hypothesis import strategies as st

from treadle._worker.supervisor.prefetch import MAX_HELD, SLOW, WINDOW, Lookahead


def after(**durations):
    lookahead = Lookahead()
    for task, seconds in durations.items():
        for each in seconds:
            lookahead.observe(task, each)
    return lookahead


def test_nothing_is_held_before_a_task_is_known_to_be_quick():
    assert Lookahead().depth(16) == 0
    assert after(slow=[2 * SLOW]).depth(16) == 0


def test_the_depth_is_a_windows_worth_of_work_for_the_slots():
    lookahead = after(quick=[WINDOW / 8], slow=[60])
    assert [lookahead.depth(slots) for slots in (0, 1, 4)] == [0, 8, 32]
    assert lookahead.quick == {"quick"}


def test_a_task_stops_being_quick_after_one_long_job_and_can_recover():
    lookahead = after(task=[0.001] * 1000)
    lookahead.depth(1)
    lookahead.observe("task", 5)
    assert lookahead.depth(1) == 0

    for _ in range(100):
        lookahead.observe("task", 0.001)
        depth = lookahead.depth(1)
    assert depth > 0


@given(st.lists(st.floats(0, 1000)), st.lists(st.floats(0, SLOW)), st.integers(-5, 10_000))
def test_the_depth_is_bounded(some, others, slots):
    assert 0 <= after(one=some, another=others).depth(slots) <= MAX_HELD
