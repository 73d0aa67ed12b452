"""Where calls run: on threads, on an event loop, or in someone else's executor."""

import asyncio
from collections.abc import Callable
from concurrent.futures import CancelledError, Executor, Future
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from time import perf_counter
from types import CoroutineType
from typing import Any

from treadle._local import forks
from treadle._local.loops import Loop
from treadle._local.pool.calls import Call
from treadle._local.pool.scheduler import Scheduler
from treadle.errors import InvalidOption


class Lanes:
    """`start` and `retire` are called under the scheduler's lock, so they run no code of the user's."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self.held = 0
        scheduler.lanes.append(self)

    def start(self, call: Call) -> None:
        """Take a slot for this call, which has not begun."""
        raise NotImplementedError

    def interrupt(self) -> None:
        """Stop the running calls, if that can be done."""

    def retire(self) -> None:
        """No more calls will come."""

    def begin(self, call: Call) -> bool:
        if self.scheduler.aborted:
            call.cancel()
            return False
        return call.begin()


class Threaded(Lanes):
    """Lanes that have a thread each, started when all the others are busy."""

    def __init__(self, scheduler: Scheduler, most: int) -> None:
        super().__init__(scheduler)
        self.handed: SimpleQueue[Call | None] = SimpleQueue()
        self._most, self._started = most, 0

    def start(self, call: Call) -> None:
        self.handed.put(call)
        if self._started < min(self.held, self._most):
            self._started += 1
            self.scheduler.spawn(self.serve, "treadle-lane")

    def retire(self) -> None:
        for _ in range(self._started):
            self.handed.put(None)

    def serve(self) -> None:
        raise NotImplementedError


class LoopLanes(Lanes):
    def __init__(self, scheduler: Scheduler, loop: Loop) -> None:
        super().__init__(scheduler)
        self.loop = loop
        self._tasks: set[asyncio.Task[Any]] = set()

    def start(self, call: Call) -> None:
        self.loop.call_soon(partial(self._launch, call), self.scheduler.new_context())

    def interrupt(self) -> None:
        if self.held:
            self.loop.call_soon(lambda: [task.cancel() for task in self._tasks])

    def _launch(self, call: Call) -> None:
        if not self.begin(call):
            return self.scheduler.release(self)
        task = asyncio.create_task(_attempt(call))
        self._tasks.add(task)
        task.add_done_callback(partial(self._settle, call))

    def _settle(self, call: Call, task: asyncio.Task[tuple[Any, BaseException | None]]) -> None:
        self._tasks.remove(task)
        result, error = (None, CancelledError()) if task.cancelled() else task.result()
        if error is None:
            call.set_result(result)
        else:
            self.scheduler.fail(call, error)
        self.scheduler.release(self)


async def _attempt(call: Call) -> tuple[Any, BaseException | None]:
    began = perf_counter()
    try:
        return await forks.in_this_process(call.function(*call.args, **call.kwargs)), None
    except asyncio.CancelledError:
        raise
    except BaseException as error:  # Even SystemExit, which would end the loop.
        return None, error
    finally:
        call.seconds += perf_counter() - began


class ThreadLanes(Threaded):
    def __init__(self, scheduler: Scheduler, loop: Loop) -> None:
        super().__init__(scheduler, scheduler.workers)
        self._loop = loop
        self._awaited: set[Future[Any]] = set()

    def serve(self) -> None:
        scheduler, new_context = self.scheduler, self.scheduler.new_context
        while call := self.handed.get():
            if self.begin(call):
                new_context().run(self._run, call)
            while call := scheduler.take(self):
                new_context().run(self._run, call)
            scheduler.release(self)

    def interrupt(self) -> None:
        for future in self._awaited.copy():
            future.cancel()

    def _run(self, call: Call) -> None:
        began, process = perf_counter(), forks.this_process()
        try:
            result = call.function(*call.args, **call.kwargs)
            if process.forked:
                forks.end()
            if type(result) is CoroutineType:  # As from `lambda url: fetch(url)`.
                result = self._await(result)
        except BaseException as error:
            forks.end_if_forked(process, error)
            call.seconds += perf_counter() - began
            self.scheduler.fail(call, error)
        else:
            call.seconds += perf_counter() - began
            call.set_result(result)

    def _await(self, coroutine: "CoroutineType[Any, Any, Any]") -> Any:
        self._awaited.add(future := self._loop.submit(forks.in_this_process(coroutine)))
        try:
            if self.scheduler.aborted:
                future.cancel()
            return future.result()
        finally:
            self._awaited.remove(future)


class ExecutorLanes(Threaded):
    """One thread submits, so that an executor that blocks, or answers at once, never runs under the lock."""

    def __init__(self, scheduler: Scheduler, executor: Executor, on_refusal: Callable[[Exception], None]) -> None:
        super().__init__(scheduler, 1)
        self._executor, self._on_refusal = executor, on_refusal
        self._flying: set[Future[Any]] = set()

    def serve(self) -> None:
        while call := self.handed.get():
            if not (self.begin(call) and self._submit(call)):
                self.scheduler.release(self)

    def interrupt(self) -> None:
        # On a thread, since the run may be stopped from an event loop, and cancelling may take a store's time.
        self.scheduler.spawn(self._cancel_flying, "treadle-cancel")

    def _cancel_flying(self) -> None:
        for future in self._flying.copy():
            with suppress(Exception):  # The run has an error already, which this one must not hide.
                future.cancel()

    def _submit(self, call: Call) -> bool:
        began = perf_counter()
        try:
            future = self._executor.submit(call.function, *call.args, **call.kwargs)
        except (InvalidOption, RuntimeError) as error:  # It is shut down or broken, or cannot run this function.
            self._on_refusal(error)
        except Exception as error:
            self.scheduler.fail(call, error)
        else:
            self._flying.add(future)
            future.add_done_callback(partial(self._settle, call, began))
            if self.scheduler.aborted:
                self._cancel_flying()
            return True
        return False

    def _settle(self, call: Call, began: float, future: Future[Any]) -> None:
        self._flying.remove(future)
        call.seconds += perf_counter() - began
        if (error := CancelledError() if future.cancelled() else future.exception()) is not None:
            self.scheduler.fail(call, error)
        elif type(result := future.result()) is CoroutineType:
            result.close()
            name = type(self._executor).__name__
            self._on_refusal(TypeError(f"{name} cannot run async functions. Leave out executor=, or pass a Pool."))
        else:
            call.set_result(result)
        self.scheduler.release(self)
