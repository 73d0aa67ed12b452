"""A child's life: the hooks, the event loop, and obeying the supervisor."""

import asyncio
import inspect
import logging
import os
import socket
import threading
from collections.abc import Awaitable, Iterator
from contextlib import suppress
from typing import NoReturn

from treadle._base.system import exit_fork, exit_if_forked, in_forked_child
from treadle._client.client import Client
from treadle._model.hooks import ProcessHook
from treadle._worker.child.attempt import Attempt, capture_logs, describe
from treadle._worker.child.reporter import Reporter
from treadle._worker.child.self_checks import SelfCheck, refuse_monkey_patch
from treadle._worker.child.slots import Lanes
from treadle._worker.messages import Assign, Broken, Deframer, Marks, Order, Quit, Ready, Recall, Stop
from treadle.errors import WorkerError

log = logging.getLogger("treadle.worker")

UNWIND_SECONDS = 1.0
_this_thread = threading.local()


class Runner:
    def __init__(self, client: Client, channel: socket.socket, marks: Marks, replaceable: bool) -> None:
        self._client, self._channel, self._marks = client, channel, marks
        self._reporter = Reporter(channel)
        self._loop = asyncio.new_event_loop()
        self._replaceable, self._closing = replaceable, False
        self._pid = os.getpid()

    def run(self) -> bool:
        """Serve until told to quit. False if the supervisor vanished instead."""
        threading.Thread(target=self._run_loop, name="treadle-loop", daemon=True).start()
        try:
            if not self._start():
                return True
            lanes = Lanes(self._client.registry, self._loop, self._marks, self._reporter)
            self._reporter.send(Ready(list(self._client.registry.tasks)))
            told = self._obey(lanes)
            lanes.close()
            if told:
                self._shut_down(lanes)
            return told
        finally:
            self._loop.call_soon_threadsafe(self._close_loop)
            self._reporter.close()

    def _start(self) -> bool:
        capture_logs()
        for task in self._client.registry.tasks.values():
            with suppress(Exception):  # Each job of such a task goes dead with the reason.
                task.signature.warm()
        for hook in self._client.registry.on_startup:
            if error := self._call(hook):
                self._reporter.send(Broken(f"The startup hook {_name(hook)} raised {describe(error)}"))
                return False
        try:
            refuse_monkey_patch()
        except WorkerError as refusal:
            self._reporter.send(Broken(str(refusal)))
            return False
        if self._replaceable:
            self._reporter.check = SelfCheck()
        return True

    def _obey(self, lanes: Lanes) -> bool:
        for order in self._orders():
            match order:
                case Assign():
                    attempts = [Attempt(job, self._client, self._reporter, lanes.lend, self._pid) for job in order.jobs]
                    is_unfit = self._reporter.check()  # The supervisor learns why with the report of what is skipped.
                    lanes.assign(0 if is_unfit else order.slots, attempts)
                    if is_unfit:
                        lanes.recall()
                case Stop() if attempt := lanes.attempts.get(order.ticket):
                    attempt.stop(order.outcome)
                case Recall():
                    lanes.recall()
                case Quit():
                    return True
        return False

    def _orders(self) -> Iterator[Order]:
        deframer = Deframer[Order](Order)
        with suppress(ConnectionError):
            while data := self._channel.recv(2**16):
                yield from deframer.feed(data)

    def _shut_down(self, lanes: Lanes) -> None:
        # Cancelled coroutines get a moment to unwind, before the hooks close what they use.
        if unwinding := [attempt.coroutine for attempt in list(lanes.attempts.values()) if attempt.coroutine]:
            waiting = asyncio.run_coroutine_threadsafe(asyncio.wait(unwinding), self._loop)
            with suppress(TimeoutError):
                waiting.result(UNWIND_SECONDS)
        for hook in self._client.registry.on_shutdown:
            self._call(hook)

    def _call(self, hook: ProcessHook) -> BaseException | None:
        """Await an async hook on the tasks' own loop, since what it opens is bound to one."""
        try:
            try:
                result = hook()
            finally:
                exit_if_forked(self._pid)
            if inspect.isawaitable(result):
                asyncio.run_coroutine_threadsafe(_as_coroutine(result), self._loop).result()
        except BaseException as error:
            log.exception("The hook %s failed", _name(hook))
            return error
        return None

    def _close_loop(self) -> None:
        self._closing = True
        self._loop.stop()

    def _run_loop(self) -> None:
        asyncio.set_event_loop(self._loop)
        _this_thread.loop = self._loop
        while not self._closing:
            # A task can stop the loop, and so can a SystemExit in any coroutine that it started.
            with suppress(SystemExit, KeyboardInterrupt):
                try:
                    self._loop.run_forever()
                finally:
                    exit_if_forked(self._pid)
        if leftovers := asyncio.all_tasks(self._loop):
            for leftover in leftovers:
                leftover.cancel()
            self._loop.run_until_complete(asyncio.wait(leftovers, timeout=UNWIND_SECONDS))
        self._loop.close()


def _disable_inherited_loop() -> None:
    """A fork that a coroutine made has a copy of the loop, with every other job on it, and must never go back to that.

    A coroutine that ends or yields first schedules what follows, so that is where the fork ends.
    """

    def end_fork(_callback: object, *arguments: object, **_: object) -> NoReturn:
        ended = [each for each in arguments if asyncio.isfuture(each) and each.done() and not each.cancelled()]
        exit_fork(ended[0].exception() if ended else None)

    if loop := getattr(_this_thread, "loop", None):
        loop.call_soon = end_fork


in_forked_child(_disable_inherited_loop)


async def _as_coroutine(awaitable: Awaitable[object]) -> None:
    await awaitable


def _name(hook: ProcessHook) -> str:
    return getattr(hook, "__name__", repr(hook))
