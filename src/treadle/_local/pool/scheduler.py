"""Which call runs next: by priority and then by age, at most `workers` at once, with retries in between."""

import itertools
import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextvars import Context, ContextVar
from heapq import heappop, heappush
from typing import TYPE_CHECKING

from treadle._base.contexts import context_copier
from treadle._local.exits import GRACE, unfinished
from treadle._local.pool.calls import Call

if TYPE_CHECKING:
    from treadle._local.pool.lanes import Lanes

TICK = 0.05

log = logging.getLogger("treadle.pool")
_current: ContextVar["Scheduler | None"] = ContextVar("treadle.scheduler", default=None)


class Scheduler:
    """A lane holds a slot from `Lanes.start` until `release`, and meanwhile takes calls for as long as there are any.

    While every slot is held, `put` and `take` need no lock: threads that share one for every call end up taking turns
    through the kernel. No call is missed, since `put` pushes and then looks for a slot, while `release` frees a slot
    and then looks for a call.
    """

    def __init__(self, workers: int, context: Context) -> None:
        self.workers = self._free = workers
        context = context.copy()
        context.run(_current.set, self)
        self.new_context = context_copier(context)
        self.lanes: list[Lanes] = []
        self.closed = self.cancelling = self.aborted = self.over = False
        self._deadline = math.inf
        self._lines: dict[int, deque[Call]] = {}  # Highest priority first. Replaced, never changed.
        self._timetable: list[tuple[float, int, Call]] = []
        self._deferred: set[Call] = set()
        self._timer: threading.Thread | None = None
        self._threads: list[threading.Thread] = []
        self._tiebreak = itertools.count()
        self._changed = threading.Condition()

    @property
    def is_calling(self) -> bool:
        """Whether this is asked from inside one of its calls."""
        return _current.get() is self

    @property
    def share(self) -> int:
        """How many of the ready calls one lane may take at once."""
        return sum(map(len, self._lines.values())) // self.workers + 1

    def put(self, call: Call) -> None:
        if (line := self._lines.get(call.policy.priority)) is None:
            line = self._new_line(call.policy.priority)
        line.append(call)
        if self._free:
            with self._changed:
                self._dispatch()

    def take(self, lanes: "Lanes") -> Call | None:
        """Begin the next call, if it is for these lanes."""
        while not self.aborted and (call := self._pop()):
            if call.lanes is not lanes:
                self.defer([call])
                break
            if call.begin():
                return call
        return None

    def release(self, lanes: "Lanes") -> None:
        with self._changed:
            lanes.held -= 1
            self._free += 1
            self._dispatch()

    def fail(self, call: Call, error: BaseException) -> None:
        delay, call.failures = call.policy.judge(error, call.failures)
        if delay is None or self.cancelling:
            call.set_exception(error)
        else:
            call.suspend()
            self.defer([call], delay)

    def defer(self, calls: Sequence[Call], delay: float = 0.0) -> None:
        """Take calls back. They hold no slot while they wait, and then go before the others of their priority."""
        with self._changed:
            if not self.cancelling:
                for call in reversed(calls):
                    if delay:
                        self._set_timer(call, delay)
                    else:
                        self._lines[call.policy.priority].appendleft(call)
                return self._dispatch()
        for call in calls:
            call.cancel()

    def forget(self, call: Call) -> None:
        """The call was cancelled, so nothing need wait out its backoff."""
        with self._changed:
            if call in self._deferred:
                self._deferred.remove(call)
                self._changed.notify_all()

    def close(self) -> None:
        """Let the lanes go once every call has ended."""
        with self._changed:
            self.closed = True
            self._dispatch()

    def cancel(self) -> None:
        """Close, and cancel the calls that are not running."""
        with self._changed:
            self.closed = self.cancelling = True
            calls, self._deferred = [*self._deferred], set()
            calls += iter(self._pop, None)
        for call in calls:
            call.cancel()
        self.close()

    def abort(self) -> None:
        """Cancel, and stop the running calls that can be stopped."""
        with self._changed:
            if self.aborted:
                return
            self.aborted, self._deadline = True, time.monotonic() + GRACE
        for lanes in self.lanes:
            lanes.interrupt()
        self.cancel()

    def join(self) -> None:
        """Wait for every call, thread and process to end. After `abort`, only for the grace."""
        with self._changed:
            while not self.over and time.monotonic() < self._deadline:
                self._changed.wait(TICK)
            self._retire()
        for thread in filter(threading.Thread.is_alive, self._threads):
            thread.join(TICK)
            while thread.is_alive() and time.monotonic() < self._deadline:
                thread.join(TICK)
        if left := sum(thread.is_alive() for thread in self._threads):
            log.warning("Stopped waiting for %d running call(s), since a thread cannot be interrupted.", left)

    def at_exit(self, interrupted: bool) -> None:
        (self.abort if interrupted else self.close)()
        self.join()

    def spawn(self, target: Callable[[], object], name: str) -> threading.Thread:
        thread = threading.Thread(target=self.new_context().run, args=(target,), name=name, daemon=True)
        self._threads.append(thread)  # First, since Ctrl-C may come while `start` waits for a thread that runs already.
        thread.start()
        return thread

    def _new_line(self, priority: int) -> deque[Call]:
        with self._changed:
            self._lines = dict(sorted({priority: deque(), **self._lines}.items(), reverse=True))
            return self._lines[priority]

    def _pop(self) -> Call | None:
        for line in self._lines.values():
            try:
                if line:
                    return line.popleft()
            except IndexError:  # Another lane was quicker.
                pass
        return None

    def _dispatch(self) -> None:
        while self._free and not self.aborted:
            self._free -= 1  # Before the pop: a collected pool closes its scheduler between any two lines.
            if not (call := self._pop()):
                self._free += 1
                break
            call.lanes.held += 1
            call.lanes.start(call)
        if self.closed and self._free == self.workers and (self.aborted or not self._has_calls()):
            self._retire()

    def _has_calls(self) -> bool:
        return bool(self._deferred) or any(self._lines.values())

    def _retire(self) -> None:
        if not self.over:
            self.over = True
            unfinished.pop(self, None)
            for lanes in self.lanes:
                lanes.retire()
            self._changed.notify_all()

    def _set_timer(self, call: Call, delay: float) -> None:
        self._deferred.add(call)
        heappush(self._timetable, (time.monotonic() + delay, next(self._tiebreak), call))
        self._timer = self._timer or self.spawn(self._keep_time, "treadle-timer")
        self._changed.notify_all()

    def _keep_time(self) -> None:
        with self._changed:
            while True:
                while self._timetable and self._timetable[0][0] <= time.monotonic():
                    if (call := heappop(self._timetable)[2]) in self._deferred:
                        self._lines[call.policy.priority].appendleft(call)
                        self._deferred.remove(call)
                self._dispatch()
                if self.over:
                    return
                self._changed.wait(self._timetable[0][0] - time.monotonic() if self._timetable else None)
