"""Pickling between a program and its processes, such that functions of a script or a notebook work there.

cloudpickle sends what cannot be imported by value. Here that happens once for each process, and a key is sent from then
on, in both directions. So a function keeps its globals from call to call, a large global travels once, and a result is
an instance of the caller's own class, which cloudpickle alone would overwrite with the copy that comes back.
Once the program has assigned to one of those globals, everything is sent anew as it is needed.
"""

import dis
import io
import os
import pickle
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any
from weakref import WeakValueDictionary

import cloudpickle  # type: ignore[import-untyped]

from treadle._local.functions import is_generator_manager, manager_factory
from treadle.errors import WorkerError

Key = tuple[int, int]
Definitions = dict[int, tuple[Key, object]]  # By the object's id, which no other can have while it is kept here.

_ATOMS = frozenset({int, float, bool, str, bytes, type(None)})
_UNSET = object()
_by_key: WeakValueDictionary[Key, object] = WeakValueDictionary()
received: Definitions = {}
"""In a pool's process, the functions and classes that the pool has sent by value."""


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    serializer: "Serializer"

    def reducer_override(self, value: Any) -> Any:
        return self.serializer.reduce(value, super().reducer_override)


class Serializer:
    """Pickles for one other process, which has the definitions in `shared`. `pending`, if given, gathers new ones."""

    def __init__(self, shared: Definitions, pending: Definitions | None = None) -> None:
        self._shared, self._pending = shared, pending
        self._sent_globals: dict[FunctionType, dict[str, object]] = {}

    def forget_if_outdated(self) -> None:
        """If a global was assigned to, forget every definition, since any of them may refer to the outdated one."""
        if any(
            function.__globals__.get(name, _UNSET) is not value
            for function, sent in self._sent_globals.items()
            for name, value in sent.items()
        ):
            self._shared.clear()
            self._sent_globals.clear()

    def dumps(self, value: object) -> bytes:
        if type(value) in _ATOMS:
            return pickle.dumps(value)
        pickler = _Pickler(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
        pickler.serializer = self
        pickler.dump(value)
        return file.getvalue()

    def dumps_arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes | tuple[Any, ...]:
        """A single small atom is left for its batch to pickle, which cannot fail and is several times as quick."""
        if len(args) == 1 and not kwargs and type(args[0]) in _ATOMS and args[0].__sizeof__() < 1_000:
            return args
        return self.dumps((args, kwargs))

    def dumps_error(self, error: BaseException) -> bytes:
        """Pickle the error whole, in parts, and as text, since many cannot be rebuilt by calling their class."""
        forms = []
        for form in (error, (type(error), error.args, vars(error))):
            with suppress(Exception):
                forms.append(self.dumps(form))
        summary = traceback.format_exception_only(error)[0].strip()
        return pickle.dumps((forms, summary, "".join(traceback.format_exception(error))))

    def reduce(self, value: Any, default: Callable[[Any], Any]) -> Any:
        """Reduce a definition that the other side has to its key, and have that side keep a new one under a key."""
        if known := self._shared.get(id(value)):
            return _look_up, (known[0],)
        # The globals are read before cloudpickle reads them, so that an assignment in between counts as a later one.
        used = _globals_of(value) if self._pending is not None and isinstance(value, FunctionType) else None
        reduced = _reduce_special(value) or default(value)
        if reduced is NotImplemented or self._pending is None or not _is_definition(value, reduced):
            return reduced
        if used:
            self._sent_globals[value] = used
        key = (os.getpid(), id(value))
        self._pending[id(value)], _by_key[key] = (key, value), value
        return (_receive, (key, *reduced[:2]), *reduced[2:])


class ProcessTraceback(Exception):
    """The cause given to an error from another process, since a traceback cannot be pickled."""


def loads_error(pickled: bytes) -> BaseException:
    forms, summary, trace = pickle.loads(pickled)
    error: BaseException = WorkerError(f"A process raised an error that cannot be pickled: {summary}")
    for form in forms:
        with suppress(Exception):
            error = loaded if isinstance(loaded := pickle.loads(form), BaseException) else _without_init(*loaded)
            break
    with suppress(AttributeError):  # It may be a frozen dataclass.
        error.__cause__ = ProcessTraceback(f"\n{trace.rstrip()}")
    return error


def _without_init(kind: type[BaseException], args: tuple[Any, ...], attributes: dict[str, Any]) -> BaseException:
    error = kind.__new__(kind, *args)
    vars(error).update(attributes)
    return error


def _reduce_special(value: Any) -> tuple[Any, ...] | None:
    """Reduce what cloudpickle refuses, or would look up by name in a script that the process does not have."""
    if is_generator_manager(value):
        return manager_factory(value), ()
    if type(value).__module__ in ("functools", "treadle.task") and getattr(value, "__module__", None) == "__main__":
        if hasattr(type(value), "cache_info"):  # It is under `functools.cache` or `lru_cache`.
            return _cached, (value.__wrapped__, value.cache_parameters())
        if hasattr(value, "__wrapped__"):  # It is a task, of which a pool needs only the function.
            return _identity, (value.__wrapped__,)
    return None


def _is_definition(value: object, reduced: tuple[Any, ...]) -> bool:
    """Whether the other side should keep this. It keeps no lambda or closure: a program may make one for every call."""
    if isinstance(value, type):
        return len(reduced) > 2  # A class that is reduced with no state is a built-in one.
    if isinstance(value, FunctionType):
        # A decorator's wrapper is a closure too, but is a global under the name of the function that it wraps.
        is_global = getattr(sys.modules.get(value.__module__), value.__qualname__, None) is value
        return is_global or "<" not in value.__code__.co_qualname
    return reduced[0] is _cached


def _globals_of(function: FunctionType) -> dict[str, object]:
    return {name: function.__globals__.get(name, _UNSET) for name in _global_names(function.__code__)}


@lru_cache(1024)
def _global_names(code: CodeType) -> frozenset[str]:
    own = frozenset(each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
    return own.union(*(_global_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def _receive(key: Key, make: Callable[..., object], args: tuple[Any, ...]) -> object:
    received.pop(id(_by_key.get(key)), None)  # An outdated copy may hold large globals.
    _by_key[key] = value = make(*args)
    received[id(value)] = (key, value)
    return value


def _look_up(key: Key) -> object:
    return _by_key[key]


def _cached(function: Callable[..., object], parameters: dict[str, Any]) -> object:
    return lru_cache(**parameters)(function)


def _identity(value: object) -> object:
    return value
