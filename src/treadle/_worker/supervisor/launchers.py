"""Where a child runs. Normally that is a process of its own, but `embedded.py` launches one on a thread."""

import socket
from collections.abc import Callable
from typing import NamedTuple, Protocol

from treadle._base.spawn import ProcessTree, Program
from treadle._base.system import describe_exit
from treadle._worker.messages import TakenJobs


class LaunchedChild(Protocol):
    taken: TakenJobs

    def kill(self) -> None: ...

    def wait(self) -> str:
        """Block until the child has ended, and say how it did."""


class Launcher(NamedTuple):
    launch: Callable[[socket.socket], LaunchedChild]  # The child takes over the given end of the channel.
    uses_processes: bool  # Only a process can be killed, replaced, or given one job to run alone.


class ChildProcess:
    def __init__(self, program: Program, channel: socket.socket) -> None:
        with channel:
            self._tree = ProcessTree(program, channel)
        self._ended = False
        self.taken = TakenJobs(self._tree.memory)

    def kill(self) -> None:
        if not self._ended:  # After that, its id may belong to another process.
            self._tree.kill()

    def wait(self) -> str:
        code = self._tree.process.wait()
        self._tree.kill()  # This ends any processes that its tasks started.
        self._ended = True
        self._tree.close()
        return describe_exit(code)
