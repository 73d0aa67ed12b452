"""Lanes that each feed a process, in batches sized by how long its calls have taken."""

import json
import os
import pickle
import socket
import subprocess
import sys
import time
from collections import deque
from contextlib import closing, suppress
from multiprocessing.connection import Connection

from treadle._base.spawn import ProcessTree, Program
from treadle._base.system import describe_exit
from treadle._local.exits import GRACE
from treadle._local.pool.calls import Call
from treadle._local.pool.lanes import Threaded
from treadle._local.pool.messages import Answer, Batch, Journal, Packed, records
from treadle._local.pool.packing import Packer, Shared, unpack_error
from treadle._local.pool.scheduler import TICK, Scheduler
from treadle._model import checks
from treadle.errors import WorkerError

BATCH_SECONDS = 0.015
BATCH_CALLS = 1_024
BATCH_BYTES = 2**20
START_WITHIN = 0.04  # Less than a tick, after which a lane takes back the calls that wait behind a long one.
_CHILD = "treadle._local.pool.child"


def check_processes(option: str, value: object) -> bool:
    if type(value) is int and value > 1:  # As `multiprocessing.Pool` takes it.
        raise checks.refuse(option, "True or False", value, f"Write workers={value}, processes=True.")
    return checks.flag(option, value)


class Process:
    """Spawned and not forked, since a fork copies other threads' locks. It does not import the program's script."""

    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            path, argv = [*map(str, sys.path)], json.dumps(sys.argv).encode()
            program = Program(_CHILD, "treadle-pool", path, os.getcwd(), argv, Journal.SIZE, boots_from_path=True)
            self._tree = ProcessTree(program, theirs)
            ours.setblocking(True)
            self._connection = Connection(ours.detach())
        self.journal = Journal(self._tree.memory)
        self.shared: Shared = {}
        self.offered: Shared = {}
        self.packer = Packer(self.shared, self.offered)

    @property
    def is_alive(self) -> bool:
        return self._tree.process.poll() is None

    def send(self, calls: list[Packed]) -> None:
        self.journal.rewind()
        with suppress(ConnectionError):  # `listen` tells.
            self._connection.send_bytes(pickle.dumps(Batch(time.monotonic() + START_WITHIN, calls)))

    def listen(self) -> Answer | None:
        """Wait for a tick. Raises `EOFError` or `OSError` if the process has died."""
        alive = self.is_alive  # Something that it started may keep the socket open.
        if self._connection.poll(TICK):
            answer: Answer = pickle.loads(self._connection.recv_bytes())
            if answer.understood:
                self.shared.update(self.offered)
            return answer
        if not alive:
            raise EOFError
        return None

    def end(self, *, interrupt: bool) -> str:
        """End the process and all that it started, and say how it ended."""
        process = self._tree.process
        if interrupt:
            process.terminate()
        else:
            self._connection.close()
        with suppress(subprocess.TimeoutExpired):
            process.wait(GRACE / 2 if interrupt else GRACE)
        self._tree.kill()
        process.wait()
        self._tree.close()
        self._connection.close()
        return describe_exit(process.returncode)


class ProcessLanes(Threaded):
    """Each process runs `greeting` before any other call, and `farewell` before it exits."""

    def __init__(self, scheduler: Scheduler, greeting: Call | None = None, farewell: Call | None = None) -> None:
        super().__init__(scheduler, scheduler.workers)
        self.greeting, self.farewell = greeting, farewell

    def serve(self) -> None:
        with closing(Lane(self)) as lane:
            while call := self.handed.get():
                call = call if self.begin(call) else self.scheduler.take(self)
                while call:
                    lane.run(call)
                    call = self.scheduler.take(self)
                self.scheduler.release(self)


class Lane:
    def __init__(self, lanes: ProcessLanes) -> None:
        self._lanes, self._scheduler = lanes, lanes.scheduler
        self._process: Process | None = None
        self._size = 1
        self._calls: deque[Call] = deque()  # Those of the batch that have not ended.
        self._ended, self._seconds = 0, 0.0

    def run(self, first: Call) -> None:
        """Run a batch of this call and those that are ready behind it. It never waits for more."""
        try:
            process = self._living_process()
        except OSError as error:
            return self._scheduler.fail(first, error)
        if process is None or self._scheduler.aborted:
            self._calls.append(first)
            return self._hand_back(keep=0)
        self._exchange(process, first, min(self._size, self._scheduler.share))
        affordable = BATCH_SECONDS * self._ended / (self._seconds + 1e-9)
        self._size = int(max(1, min(affordable, 4 * self._size, BATCH_CALLS)))

    def close(self) -> None:
        if self._process and self._process.is_alive and self._lanes.farewell and not self._scheduler.aborted:
            self._exchange(self._process, self._lanes.farewell, most=1)
        if self._process:
            self._end(self._process, interrupt=self._scheduler.aborted)

    def _living_process(self) -> Process | None:
        """None if it did not outlive its greeting."""
        if self._process and not self._process.is_alive:
            self._end(self._process, interrupt=False)
        if not self._process:
            self._process = Process()
            if self._lanes.greeting:
                self._exchange(self._process, self._lanes.greeting, most=1)
        return self._process

    def _exchange(self, process: Process, first: Call, most: int) -> None:
        self._ended, self._seconds = 0, 0.0
        if packed := self._pack(process, first, most):
            process.send(packed)
            self._follow(process)

    def _end(self, process: Process, *, interrupt: bool) -> str:
        self._process = None
        return process.end(interrupt=interrupt)

    def _pack(self, process: Process, call: Call | None, most: int) -> list[Packed]:
        """A call that brings new definitions ends the batch, since the next could not count on their arrival."""
        packed: list[Packed] = []
        packer, function, code, length = process.packer, None, b"", 0
        process.offered.clear()
        packer.forget_if_outdated()
        while call:
            try:
                if call.function is not function:
                    code, function = packer.pack(call.function), call.function
                    length += len(code)
                packed.append((code, arguments := packer.pack_arguments(call.args, call.kwargs)))
            except Exception as error:
                error.add_note(_UNPICKLABLE)
                process.offered.clear()
                call.set_exception(error)
                break
            self._calls.append(call)
            length += len(arguments)
            if len(packed) >= most or length >= BATCH_BYTES or process.offered:
                break
            call = self._scheduler.take(self._lanes)
        return packed

    def _follow(self, process: Process) -> None:
        journal = process.journal
        try:
            while not (answer := process.listen()) and not self._scheduler.aborted:
                marked = max(1, journal.marked)
                self._settle(journal.read())
                self._hand_back(keep=marked - self._ended)
        except (EOFError, OSError):
            return self._mourn(process)
        if not answer:
            self._end(process, interrupt=True)
        self._settle(journal.read() + (answer.overflow if answer else b""))
        self._hand_back(keep=0)

    def _mourn(self, process: Process) -> None:
        """Blame the call that was running. A process that dies before any starts takes the first, or none would end."""
        how = self._end(process, interrupt=False)
        self._settle(process.journal.read())
        if self._calls and max(1, process.journal.marked) > self._ended:
            error = WorkerError(f"The process that ran this call {how}. It may have crashed or run out of memory.")
            self._scheduler.fail(self._calls.popleft(), error)
        self._hand_back(keep=0)

    def _settle(self, data: bytes) -> None:
        for returned, seconds, packed in records(data):
            call = self._calls.popleft()
            call.seconds += seconds
            self._ended += 1
            self._seconds += seconds
            if not returned:
                self._scheduler.fail(call, unpack_error(packed))
                continue
            try:
                result = pickle.loads(packed)
            except Exception as error:
                call.set_exception(error)
            else:
                call.set_result(result)

    def _hand_back(self, keep: int) -> None:
        calls = [self._calls.pop() for _ in range(len(self._calls) - max(0, keep))]
        for call in calls:
            call.suspend()
        if calls:
            self._scheduler.defer(calls[::-1])


_UNPICKLABLE = (
    "To run in a process, a function is pickled with its arguments and, if it is defined in a script, the globals that "
    "it uses. Open files, connections and locks inside the function, or use threads."
)
