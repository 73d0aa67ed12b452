import os
from contextlib import closing
from itertools import count

import pytest

from tests.store.conformance.kit import ANY_COMMIT
from treadle._model.records import Topic
from treadle._store.sqlite.notify import PipeListener, PipeNotifier


def test_a_notification_that_another_program_reads_first_still_wakes_the_listener(tmp_path, monkeypatch):
    """A backup or a file server that opens the pipe can empty it between the listener's poll and its read."""
    read = os.read
    listener = PipeListener(tmp_path, 0o600, [Topic.JOBS], version=count().__next__)
    with closing(listener), monkeypatch.context() as patch:
        PipeNotifier(tmp_path).notify([Topic.JOBS])
        patch.setattr(os, "read", lambda fd, size: read(fd, size) and read(fd, size))
        assert listener.wait(0) == {Topic.JOBS}


@pytest.mark.parametrize("topic", Topic)
def test_a_pipe_carries_only_its_listeners_topic(tmp_path, topic):
    with closing(PipeListener(tmp_path, 0o600, [topic], version=lambda: 0)) as listener:
        PipeNotifier(tmp_path).notify(set(Topic) - {topic})
        assert listener.wait(0) == set()
        PipeNotifier(tmp_path).notify(list(Topic))
        assert listener.wait(0) == {topic}


@pytest.mark.stores("sqlite")
def test_a_commit_that_notifies_nothing_is_reported_as_any_commit(store, outsider):
    """The conformance tests ignore exactly this wake-up. If it changed, they would pass without any notification."""
    with closing(store.listen(list(Topic))) as listener:
        outsider.execute("INSERT INTO treadle_paused VALUES ('queue')")
        assert listener.wait(0) == ANY_COMMIT
