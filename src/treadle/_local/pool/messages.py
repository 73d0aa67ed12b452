"""What a lane and its process tell each other.

The lane sends a batch of calls, and the process answers once. In between it writes each outcome to a journal in shared
memory, which costs no system call, outlives a crash, and can be read while a long call runs.
"""

import mmap
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

RECORD = struct.Struct("<?dQ")  # Whether the call returned, its seconds, and the length of the pickle that follows.


Packed = tuple[bytes, bytes | tuple[Any, ...]]  # A function and its arguments.


class Batch(NamedTuple):
    start_by: float  # By `time.monotonic`, which all processes of a host share. It does not bind the first call.
    calls: list[Packed]  # Calls in a row share one function's pickle.


class Answer(NamedTuple):
    overflow: bytes  # The last record, if the journal had no room for it.
    understood: bool  # Whether the batch's last call was unpickled, with the definitions in it.


class Journal:
    """A process marks a call and then checks `start_by`; its lane waits for `start_by` and then reads the mark.

    So a call that the lane finds unmarked will never start, and can go to another process.
    """

    SIZE = 2**20
    START = 16

    def __init__(self, memory: mmap.mmap) -> None:
        self._memory = memory
        self._cells = memoryview(memory)[: self.START].cast("q")
        self._position = self.START

    @property
    def marked(self) -> int:
        """How many calls of the batch may have started."""
        return self._cells[0]

    def mark(self, count: int) -> None:
        self._cells[0] = count

    def rewind(self) -> None:
        self._cells[0] = 0
        self._cells[1] = self._position = self.START

    def write(self, record: bytes) -> bool:
        if (end := self._position + len(record)) > self.SIZE:
            return False
        self._memory[self._position : end] = record
        self._cells[1] = self._position = end
        return True

    def read(self) -> bytes:
        """The records since the last reading."""
        start, self._position = self._position, self._cells[1]
        return self._memory[start : self._position]


def records(data: bytes) -> Iterator[tuple[bool, float, bytes]]:
    end = 0
    while end < len(data):
        returned, seconds, length = RECORD.unpack_from(data, end)
        end += RECORD.size + length
        yield returned, seconds, data[end - length : end]
