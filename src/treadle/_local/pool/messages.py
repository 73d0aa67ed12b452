"""What a pool and one of its processes send each other.

The pool sends a batch of calls, and the process replies once. In between it writes each result to a buffer in shared
memory, which costs no system call, outlives a crash, and can be read while a long call runs.
"""

import mmap
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

RECORD = struct.Struct("<?dQ")  # Whether the call returned, its seconds, and the length of the pickle that follows.

PickledCall = tuple[bytes, bytes | tuple[Any, ...]]  # A function and its arguments.


class Batch(NamedTuple):
    start_by: float  # No call but the first may start later. It is by `time.monotonic`, which processes share.
    calls: list[PickledCall]  # Consecutive calls of one function share its pickle.
    keep_context: bool  # Whether later calls see what these set in context variables.


class Reply(NamedTuple):
    overflow: bytes  # The last record, if the buffer had no room for it.
    unpickled_all: bool  # Whether the batch's last call was unpickled, and so the definitions that it carried.


class ResultBuffer:
    """The results of one batch, after a header that holds the count of started calls and the end of the records.

    A process counts a call as started and then checks `start_by`. The pool waits until `start_by` and then reads the
    count. So a call that the pool finds uncounted will never start, and can go to another process.
    """

    SIZE = 2**20
    HEADER_SIZE = 16

    def __init__(self, memory: mmap.mmap) -> None:
        self._memory = memory
        self._header = memoryview(memory)[: self.HEADER_SIZE].cast("q")
        self._position = self.HEADER_SIZE

    def started(self) -> int:
        """Return how many calls of the batch may have started."""
        return self._header[0]

    def set_started(self, count: int) -> None:
        self._header[0] = count

    def reset(self) -> None:
        self._header[0] = 0
        self._header[1] = self._position = self.HEADER_SIZE

    def write(self, record: bytes) -> bool:
        if (end := self._position + len(record)) > self.SIZE:
            return False
        self._memory[self._position : end] = record
        self._header[1] = self._position = end
        return True

    def read(self) -> bytes:
        """Return the records that were written since the last read."""
        start, self._position = self._position, self._header[1]
        return self._memory[start : self._position]


def records(data: bytes) -> Iterator[tuple[bool, float, bytes]]:
    end = 0
    while end < len(data):
        returned, seconds, length = RECORD.unpack_from(data, end)
        end += RECORD.size + length
        yield returned, seconds, data[end - length : end]
