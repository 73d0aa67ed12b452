"""Where a child runs: in a process of its own, or under `app.worker()` on a thread of this one."""

import mmap
import socket
import threading
from contextlib import suppress
from typing import Protocol

from treadle._base.spawn import ProcessTree, Program
from treadle._base.system import describe_exit
from treadle._client.client import Client
from treadle._worker.messages import Marks


class Host(Protocol):
    @property
    def marks(self) -> Marks: ...

    def kill(self) -> None: ...

    def wait(self) -> str:
        """Block until the child has ended, and say how it did."""


class Launcher(Protocol):
    @property
    def isolates(self) -> bool:
        """Whether its children are processes, which can be killed and can run a job alone."""

    def launch(self, channel: socket.socket) -> Host:
        """Start a child, which takes over its end of the channel."""


class ProcessLauncher:
    isolates = True

    def __init__(self, program: Program) -> None:
        self._program = program

    def launch(self, channel: socket.socket) -> Host:
        with channel:
            return ProcessHost(ProcessTree(self._program, channel))


class ProcessHost:
    def __init__(self, tree: ProcessTree) -> None:
        self._tree = tree
        self._ended = False
        self.marks = Marks(tree.memory)

    def kill(self) -> None:
        if not self._ended:  # Its id may be another process's by now.
            self._tree.kill()

    def wait(self) -> str:
        code = self._tree.process.wait()
        self._tree.kill()  # What its tasks started goes with it.
        self._ended = True
        self._tree.close()
        return describe_exit(code)


class ThreadLauncher:
    isolates = False

    def __init__(self, client: Client) -> None:
        self._client = client

    def launch(self, channel: socket.socket) -> Host:
        return ThreadHost(self._client, channel)


class ThreadHost:
    def __init__(self, client: Client, channel: socket.socket) -> None:
        self.marks = Marks(mmap.mmap(-1, Marks.SIZE))
        self._channel = channel
        self._ended = threading.Event()
        threading.Thread(target=self._run, args=(client,), name="treadle-runner", daemon=True).start()

    def kill(self) -> None:
        """A thread cannot be killed. Cut off, it starts nothing new."""
        with suppress(OSError):
            self._channel.shutdown(socket.SHUT_RDWR)
        self._ended.set()

    def wait(self) -> str:
        self._ended.wait()
        return "ended"

    def _run(self, client: Client) -> None:
        from treadle._worker.child.runner import Runner  # A supervisor of processes has no use for it.

        try:
            with self._channel:
                Runner(client, self._channel, self.marks, replaceable=False).run()
        finally:
            self._ended.set()
