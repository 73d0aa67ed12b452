import os
from contextlib import closing
from itertools import count

from treadle._model.records import Topic
from treadle._store.sqlite.notify import PipeListener, PipeNotifier


def test_a_ring_that_another_program_reads_first_still_wakes_the_listener(tmp_path, monkeypatch):
    """A backup or a file server that opens the pipe can empty it between the listener's poll and its read."""
    read = os.read
    with (
        closing(PipeListener(tmp_path, 0o600, [Topic.JOBS], version=count().__next__)) as bell,
        monkeypatch.context() as patch,
    ):
        PipeNotifier(tmp_path).notify([Topic.JOBS])
        patch.setattr(os, "read", lambda fd, size: read(fd, size) and read(fd, size))
        assert bell.wait(0) == {Topic.JOBS}
