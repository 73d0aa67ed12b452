"""The program that each of a pool's processes runs."""

import json
import os
import pickle
import signal
import sys
from collections.abc import Awaitable
from contextlib import ExitStack, suppress
from contextvars import copy_context
from functools import cached_property
from multiprocessing.connection import Connection
from time import monotonic
from types import CoroutineType
from typing import TYPE_CHECKING, Any

from treadle._base.contexts import context_copier
from treadle._base.spawn import inherit
from treadle._base.system import register_at_fork
from treadle._local import forks
from treadle._local.pool.messages import RECORD, Batch, Reply, ResultBuffer
from treadle._local.pool.pickling import Serializer, received

if TYPE_CHECKING:
    import asyncio


class Terminated(BaseException):
    """Raised by SIGTERM, so that `finally` blocks and context managers run."""


class Child:
    def __init__(self) -> None:
        self.managers = ExitStack()  # These are exited when the process ends, even by SIGTERM.
        self._serializer = Serializer(received)

    def serve(self, connection: Connection, results: ResultBuffer) -> None:
        with suppress(EOFError, ConnectionError):
            while True:
                batch = pickle.loads(connection.recv_bytes())
                connection.send_bytes(pickle.dumps(self._run(batch, results)))

    def wait(self, awaitable: Awaitable[Any]) -> Any:
        return self._loop.run_until_complete(forks.await_and_exit_if_forked(awaitable))

    @cached_property
    def _loop(self) -> "asyncio.AbstractEventLoop":
        import asyncio  # Most processes never need it, and start a quarter sooner.

        return asyncio.new_event_loop()

    def _run(self, batch: Batch, results: ResultBuffer) -> Reply:
        results.reset()
        loaded, unpickled, process = None, 0, forks.this_process()
        for count, (pickled_function, arguments) in enumerate(batch.calls, 1):
            results.set_started(count)
            if (began := monotonic()) > batch.start_by and count > 1:
                results.set_started(count - 1)
                break
            try:
                if pickled_function is not loaded:
                    function, loaded = pickle.loads(pickled_function), pickled_function
                    # The context is copied after unpickling, so every call sees what the imports have set in it.
                    new_context = context_copier(copy_context())
                args, kwargs = pickle.loads(arguments) if isinstance(arguments, bytes) else (arguments, {})
                unpickled = count
                if batch.keep_context:
                    result = self._call(function, args, kwargs, process)
                else:
                    result = new_context().run(self._call, function, args, kwargs, process)
                returned, pickled = True, self._pickle_result(result)
            except Terminated:
                raise
            except BaseException as error:
                forks.exit_if_forked(process, error)
                returned, pickled = False, self._serializer.dumps_error(error)
            if not results.write(record := RECORD.pack(returned, monotonic() - began, len(pickled)) + pickled):
                return Reply(record, unpickled == len(batch.calls))
        return Reply(b"", unpickled == len(batch.calls))

    def _call(self, function: Any, args: Any, kwargs: Any, process: forks.ProcessMarker) -> object:
        result = function(*args, **kwargs)
        if process.forked:
            forks.exit_fork()
        return self.wait(result) if type(result) is CoroutineType else result

    def _pickle_result(self, result: object) -> bytes:
        try:
            return self._serializer.dumps(result)
        except Exception as error:
            error.add_note("A result must be pickled to leave its process. Return plain data, or use threads.")
            raise


child = Child()


def main() -> None:
    channel, memory, argv = inherit()
    sys.argv[:] = json.loads(argv)
    register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    channel.setblocking(True)
    with suppress(Terminated), child.managers:
        signal.signal(signal.SIGTERM, _terminate)
        child.serve(Connection(channel.detach()), ResultBuffer(memory))
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        return
    os.kill(os.getpid(), signal.SIGTERM)


def _terminate(*_: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    raise Terminated
