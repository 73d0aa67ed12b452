"""The process behind a lane."""

import decimal
import json
import os
import pickle
import signal
import sys
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, ExitStack, suppress
from contextvars import copy_context
from functools import cached_property
from multiprocessing.connection import Connection
from time import monotonic
from types import CoroutineType
from typing import TYPE_CHECKING, Any

from treadle._base.contexts import context_copier
from treadle._base.spawn import inherit
from treadle._base.system import in_forked_child
from treadle._local import forks
from treadle._local.pipeline.stages import Kind, function_of, prepared
from treadle._local.pool.messages import RECORD, Answer, Batch, Journal
from treadle._local.pool.packing import Packer, received

if TYPE_CHECKING:
    import asyncio


class Terminated(BaseException):
    """Raised by SIGTERM, so that `finally` blocks and context managers run."""


class Child:
    stage: Callable[[Any], Any]

    def __init__(self) -> None:
        self.contexts = ExitStack()
        self._packer = Packer(received)

    def serve(self, connection: Connection, journal: Journal) -> None:
        with suppress(EOFError, ConnectionError):
            while True:
                batch = pickle.loads(connection.recv_bytes())
                connection.send_bytes(pickle.dumps(self._run(batch, journal)))

    def wait(self, awaitable: Awaitable[Any]) -> Any:
        return self._loop.run_until_complete(forks.in_this_process(awaitable))

    @cached_property
    def _loop(self) -> "asyncio.AbstractEventLoop":
        import asyncio  # Most processes never need it, and start a quarter sooner.

        return asyncio.new_event_loop()

    def _run(self, batch: Batch, journal: Journal) -> Answer:
        journal.rewind()
        loaded, understood, process = None, 0, forks.this_process()
        for count, (code, arguments) in enumerate(batch.calls, 1):
            journal.mark(count)
            if (began := monotonic()) > batch.start_by and count > 1:
                journal.mark(count - 1)
                break
            try:
                if code is not loaded:
                    function, loaded = pickle.loads(code), code
                    # This comes after the imports that unpickling does, since what they set is for every call.
                    new_context = context_copier(copy_context())
                args, kwargs = pickle.loads(arguments) if isinstance(arguments, bytes) else (arguments, {})
                understood = count
                if function is enter_stage or function is leave_stage:  # What these set is for all the stage's calls.
                    result = self._call(function, args, kwargs, process)
                else:
                    result = new_context().run(self._call, function, args, kwargs, process)
                returned, packed = True, self._pack(result)
            except Terminated:
                raise
            except BaseException as error:
                forks.end_if_forked(process, error)
                returned, packed = False, self._packer.pack_error(error)
            if not journal.write(record := RECORD.pack(returned, monotonic() - began, len(packed)) + packed):
                return Answer(record, understood == len(batch.calls))
        return Answer(b"", understood == len(batch.calls))

    def _call(self, function: Any, args: Any, kwargs: Any, process: forks.Process) -> object:
        result = function(*args, **kwargs)
        if process.forked:
            forks.end()
        return self.wait(result) if type(result) is CoroutineType else result

    def _pack(self, result: object) -> bytes:
        try:
            return self._packer.pack(result)
        except Exception as error:
            error.add_note("A result must be pickled to leave its process. Return plain data, or use threads.")
            raise


_child = Child()


def enter_stage(given: Any, kind: Kind, arithmetic: decimal.Context) -> None:
    """The first call of a stage's process. So its function travels once, and each process enters its own copy."""
    decimal.setcontext(arithmetic)
    entered = None
    if isinstance(given, AbstractAsyncContextManager):
        entered = _child.wait(given.__aenter__())
        _child.contexts.push(lambda *failure: _child.wait(given.__aexit__(*failure)))
    elif isinstance(given, AbstractContextManager):
        entered = _child.contexts.enter_context(given)
    _child.stage = prepared(function_of(given, entered), kind)


def run_stage(item: object) -> object:
    return _child.stage(item)


def leave_stage() -> None:
    """Sent as a last call, so that a failure to exit reaches the pipeline."""
    _child.contexts.close()


def main() -> None:
    channel, memory, argv = inherit()
    sys.argv[:] = json.loads(argv)
    in_forked_child(lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    channel.setblocking(True)
    with suppress(Terminated), _child.contexts:
        signal.signal(signal.SIGTERM, _terminate)
        _child.serve(Connection(channel.detach()), Journal(memory))
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        return
    os.kill(os.getpid(), signal.SIGTERM)


def _terminate(*_: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    raise Terminated
