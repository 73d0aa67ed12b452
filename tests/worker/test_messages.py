import mmap
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from treadle import InvalidOption
from treadle._model.rules.attempts import AttemptResult
from treadle._model.rules.history import Outcome
from treadle._worker.messages import Deframer, Finished, Marks, Progressed, Report, Skipped, frame
from treadle._worker.options import WorkerOptions
from treadle._worker.supervisor.prefetch import MAX_HELD

tickets = st.integers(1, 2**40)
endings = st.builds(AttemptResult, st.sampled_from(Outcome), st.none() | st.binary(), st.none() | st.text())
reports = (
    st.builds(Skipped, tickets)
    | st.builds(Progressed, tickets, st.binary(), st.text())
    | st.builds(Finished, tickets, st.floats(0, 1e9), st.floats(0, 1e9), endings)
)


@given(st.lists(st.lists(reports, max_size=4), max_size=4), st.lists(st.integers(0, 400)))
def test_messages_arrive_whole_however_the_stream_is_cut(batches, cuts):
    stream, deframer = b"".join(map(frame, batches)), Deframer(Report)
    pieces = [stream[start:end] for start, end in pairwise([0, *sorted(cuts), None])]

    received = [message for piece in pieces for message in deframer.feed(piece)]
    assert received == [message for batch in batches for message in batch]


def test_a_mark_outlasts_the_reuse_of_its_cell_and_says_nothing_of_later_tickets():
    marks = Marks(mmap.mmap(-1, Marks.SIZE))
    marks.mark(5)
    assert [marks.is_marked(ticket) for ticket in (4, 5, 6, 5 + Marks.CELLS)] == [False, True, False, False]
    marks.mark(5 + Marks.CELLS)
    assert marks.is_marked(5)


def test_there_is_a_cell_for_every_job_that_can_wait_in_a_child():
    with pytest.raises(InvalidOption):
        WorkerOptions.checked(concurrency=Marks.CELLS - MAX_HELD)
