"""What an app declares: its tasks and its hooks."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from treadle._naming import importable_name
from treadle._rules.backoff import Backoff
from treadle._store.records import DEFAULT, NewJob
from treadle._values.signature import Signature
from treadle.errors import InvalidOption

Hook = Callable[[], Any]


@dataclass(frozen=True, eq=False)
class Definition:
    """A task's function, and how a worker treats it."""

    name: str
    function: Callable[..., Any]
    is_async: bool
    aliases: tuple[str, ...] = ()
    queue: str = DEFAULT
    priority: int = 0
    retries: int = 3
    backoff: Backoff = field(default_factory=Backoff)
    retry_on: tuple[type[BaseException], ...] = (BaseException,)
    timeout: float | None = None
    isolate: bool = False
    unique: bool = False
    public: bool = False
    fallback: bool = False
    on_dead: Callable[[str], NewJob] | None = None

    @cached_property
    def signature(self) -> Signature:
        # Not at registration: an annotation may name a class that its module defines further down.
        return Signature(self.name, self.function)

    def runs_alone(self, timeout: float | None = None) -> bool:
        """A thread cannot be stopped, so a `def` task with a timeout needs a process that can be killed."""
        return self.isolate or (not self.is_async and (timeout or self.timeout) is not None)


class Registry:
    def __init__(self) -> None:
        # Replaced, never changed, so that a worker's threads can read it while a task is registered.
        self.tasks: dict[str, Definition] = {}
        self.include: tuple[str, ...] = ()
        self.on_startup: list[Hook] = []
        self.on_shutdown: list[Hook] = []
        self.on_change: list[Callable[[], None]] = []

    def add(self, task: Definition, replace: bool) -> None:
        names = (task.name, *task.aliases)
        for name in names:
            if (taken := self.tasks.get(name)) and not (replace and taken.name == task.name):
                remedy = "Give one another name=" + (", or pass replace=True." if taken.name == task.name else ".")
                owner = "is registered already" if taken.name == name else f"is an alias of {taken.name!r}"
                raise InvalidOption(f"The task name {name!r} {owner}. {remedy}")
        # A replaced task's aliases stay, since jobs may be waiting under them.
        former = [name for name, other in self.tasks.items() if other.name == task.name]
        self.tasks = self.tasks | dict.fromkeys([*former, *names], task)
        for callback in self.on_change:
            callback()

    def import_included(self) -> None:
        for module in self.include:
            if module != importable_name("__main__"):  # The running script has registered its tasks already.
                importlib.import_module(module)
