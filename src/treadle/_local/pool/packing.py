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
from contextlib import _GeneratorContextManagerBase, suppress
from functools import _lru_cache_wrapper, lru_cache
from types import CodeType, FunctionType
from typing import Any
from weakref import WeakValueDictionary

import cloudpickle  # type: ignore[import-untyped]

from treadle._local.pipeline.stages import opener
from treadle.errors import WorkerError

Key = tuple[int, int]
Shared = dict[int, tuple[Key, object]]  # By the object's id, which holding the object keeps unique.

_ATOMS = frozenset({int, float, bool, str, bytes, type(None)})
_UNSET = object()
_by_key: WeakValueDictionary[Key, object] = WeakValueDictionary()
received: Shared = {}
"""In a child: what its parent has sent by value."""


class Packer(cloudpickle.Pickler):  # type: ignore[misc]
    """`shared` is what the other side has. If `offered` is a dict, it gathers what is new to that side."""

    def __init__(self, shared: Shared, offered: Shared | None = None) -> None:
        self._file = io.BytesIO()
        super().__init__(self._file, pickle.HIGHEST_PROTOCOL)
        self._shared, self._offered = shared, offered
        self._sent_globals: dict[FunctionType, dict[str, object]] = {}

    def forget_if_outdated(self) -> None:
        """All is forgotten, since any other function or class on the other side may refer to the outdated one."""
        if any(
            function.__globals__.get(name, _UNSET) is not value
            for function, sent in self._sent_globals.items()
            for name, value in sent.items()
        ):
            self._shared.clear()
            self._sent_globals.clear()

    def pack(self, value: object) -> bytes:
        if type(value) in _ATOMS:
            return pickle.dumps(value)
        try:
            self.dump(value)
            return self._file.getvalue()
        finally:
            self.memo: dict[int, Any] = {}  # Not `clear_memo`, which would wipe the largest table so far each time.
            self.globals_ref.clear()
            self._file.seek(0)
            self._file.truncate()

    def pack_arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes | tuple[Any, ...]:
        """One small atom is left for its batch to pickle, which cannot fail and takes a quarter of the time."""
        if len(args) == 1 and not kwargs and type(args[0]) in _ATOMS and args[0].__sizeof__() < 1_000:
            return args
        return self.pack((args, kwargs))

    def reducer_override(self, value: Any) -> Any:
        if known := self._shared.get(id(value)):
            return _recall, (known[0],)
        # These are read before cloudpickle reads them, so that an assignment in between counts as a later one.
        used = _globals_of(value) if self._offered is not None and isinstance(value, FunctionType) else None
        if (recipe := _recipe(value) or super().reducer_override(value)) is NotImplemented:
            return recipe
        if self._offered is None or not _stays(value, recipe):
            return recipe
        if used:
            self._sent_globals[value] = used
        key = (os.getpid(), id(value))
        self._offered[id(value)], _by_key[key] = (key, value), value
        return (_receive, (key, *recipe[:2]), *recipe[2:])

    def pack_error(self, error: BaseException) -> bytes:
        """In two ways, since many exceptions cannot be rebuilt by calling their class, and as text."""
        ways = []
        for way in (error, (type(error), error.args, vars(error))):
            with suppress(Exception):
                ways.append(self.pack(way))
        summary = traceback.format_exception_only(error)[0].strip()
        return pickle.dumps((ways, summary, "".join(traceback.format_exception(error))))


class ProcessTraceback(Exception):
    """The cause given to an error from another process, since a traceback cannot be pickled."""


def unpack_error(packed: bytes) -> BaseException:
    ways, summary, trace = pickle.loads(packed)
    error: BaseException = WorkerError(f"A process raised an error that cannot be pickled: {summary}")
    for way in ways:
        with suppress(Exception):
            error = loaded if isinstance(loaded := pickle.loads(way), BaseException) else _without_init(*loaded)
            break
    with suppress(AttributeError):  # It may be a frozen dataclass.
        error.__cause__ = ProcessTraceback(f"\n{trace.rstrip()}")
    return error


def _without_init(kind: type[BaseException], args: tuple[Any, ...], attributes: dict[str, Any]) -> BaseException:
    error = kind.__new__(kind, *args)
    vars(error).update(attributes)
    return error


def _recipe(value: Any) -> tuple[Any, ...] | None:
    """For what cloudpickle refuses, or would look up by name in a script that the process does not have."""
    if isinstance(value, _GeneratorContextManagerBase):
        return opener(value), ()
    if type(value).__module__ in ("functools", "treadle.task") and getattr(value, "__module__", None) == "__main__":
        if isinstance(value, _lru_cache_wrapper):
            return _cached, (value.__wrapped__, value.cache_parameters())
        if hasattr(value, "__wrapped__"):  # A task, which here is only called.
            return _itself, (value.__wrapped__,)
    return None


def _stays(value: object, recipe: tuple[Any, ...]) -> bool:
    """Not lambdas and closures: a program may make a new one for every call."""
    if isinstance(value, type):
        return len(recipe) > 2  # The others are built in.
    if isinstance(value, FunctionType):
        return "<" not in value.__code__.co_qualname or _is_global(value)
    return isinstance(value, _lru_cache_wrapper)


def _is_global(function: FunctionType) -> bool:
    """As a decorator's wrapper is, under the name of the function that it wraps."""
    return getattr(sys.modules.get(function.__module__), function.__qualname__, None) is function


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


def _recall(key: Key) -> object:
    return _by_key[key]


def _cached(function: Callable[..., object], parameters: dict[str, Any]) -> object:
    return lru_cache(**parameters)(function)


def _itself(value: object) -> object:
    return value
