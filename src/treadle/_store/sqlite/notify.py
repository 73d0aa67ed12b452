"""Wake-ups between the processes of one host.

Each listener has a named pipe in a folder beside the store, and a writer sends a byte down each after its commit. For
commits that ring no bell, such as those of another program, a listener also watches SQLite's `data_version`.
"""

import errno
import os
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from treadle._base.system import open_fifo, read_fifo, write_fifo
from treadle._model.records import Topic
from treadle.errors import StoreError

# Between looks at `data_version`. Looking twenty times a second was most of an idle worker's CPU time.
WATCH_INTERVAL = 0.25
WATCH_INTERVAL_WITHOUT_PIPE = 0.05
_LETTERS = {Topic.JOBS: "j", Topic.RESULTS: "r", Topic.REVOCATIONS: "v", Topic.SCHEDULES: "s"}


class Ringer:
    """Never fails: the commit has happened, and a wake-up is only a hint."""

    def __init__(self, folder: Path) -> None:
        self._folder = str(folder)
        self._bells: list[tuple[str, str]] = []
        self._listed_as: int | None = None

    def notify(self, topics: Collection[Topic]) -> None:
        try:
            # Listing the folder for each commit took a twentieth of an enqueue's time.
            if (changed := os.stat(self._folder).st_mtime_ns) != self._listed_as:
                names = [name for name in os.listdir(self._folder) if name.endswith(".bell")]
                self._bells = [(name.partition("-")[0], f"{self._folder}/{name}") for name in names]
                # File times are coarse, so one that is recent may hide a further change.
                self._listed_as = changed if time.time_ns() - changed > 20_000_000 else None
        except OSError:
            return
        for wanted, path in self._bells:
            if letters := "".join(_LETTERS[topic] for topic in topics if _LETTERS[topic] in wanted):
                _send(path, letters.encode())


def _send(path: str, letters: bytes) -> None:
    try:
        write_fifo(path, letters)
    except OSError as error:
        if error.errno == errno.ENXIO:  # No reader: the listener died.
            with suppress(OSError):
                os.unlink(path)


class Bell:
    def __init__(self, folder: Path, mode: int, topics: Collection[Topic], version: Callable[[], int]) -> None:
        self._topics = set(topics)
        self._version, self._seen = version, version()
        self._path = folder / f"{''.join(_LETTERS[topic] for topic in topics)}-{os.urandom(8).hex()}.bell"
        self._fd: int | None = None
        with suppress(OSError):  # Some file systems have no named pipes.
            self._fd = open_fifo(str(self._path), mode)

    def wait(self, timeout: float) -> set[Topic]:
        deadline = time.monotonic() + timeout
        interval = WATCH_INTERVAL_WITHOUT_PIPE if self._fd is None else WATCH_INTERVAL
        while True:
            left = max(deadline - time.monotonic(), 0)
            if heard := read_fifo(self._fd, min(left, interval)).decode("latin-1"):
                return {topic for topic in self._topics if _LETTERS[topic] in heard}
            with suppress(StoreError):
                if (version := self._version()) != self._seen:
                    self._seen = version
                    # Workers look for revocations at every heartbeat, and a look reads all their claims.
                    if topics := self._topics - {Topic.REVOCATIONS}:
                        return topics
            if left <= interval:
                return set()

    def close(self) -> None:
        if self._fd is not None:
            with suppress(OSError):
                self._path.unlink()
            os.close(self._fd)
            self._fd = None
