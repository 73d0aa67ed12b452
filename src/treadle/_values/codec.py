"""One value, by one annotation.

Messages name types and places but never values, which may be secrets. pydantic is imported only for the values that
need it: it adds half again to a process's memory and to its start.
"""

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec

if TYPE_CHECKING:
    from pydantic import TypeAdapter

_SCALARS = (int, float, str, bool, type(None))
_UNEQUAL = "would not come back equal from JSON"


class Unfit(Exception):
    """Says what is wrong with a value, in words that follow its name."""


class Codec:
    def __init__(self, annotation: Any) -> None:
        self._annotation = type(None) if annotation is None else annotation
        self._scalars = _SCALARS if annotation is Any else tuple(kind for kind in _SCALARS if kind is self._annotation)
        self._quick = msgspec.json.Decoder(self._annotation).decode if self._scalars else None

    def warm(self) -> None:
        """Build now what would delay the first value."""
        if not self._scalars:
            _ = self._adapter

    def encode(self, value: object) -> object:
        """What `msgspec.json.encode` turns into the value's JSON."""
        if type(value) in self._scalars and _is_plain(value):
            return value
        adapter = self._adapter
        try:
            text = adapter.dump_json([value], by_alias=True, round_trip=True, warnings="error")
            equal = adapter.validate_json(text) == [value]
        except Exception as error:  # Users' validators and comparisons may raise anything.
            raise Unfit(self._misfit(value, error)) from None
        if not equal:
            raise Unfit(self._misfit(value, None))
        return msgspec.Raw(text[1:-1])

    def decode(self, text: bytes | msgspec.Raw) -> Any:
        if self._quick:
            try:
                return self._quick(text)
            except (ValueError, RecursionError):
                pass  # pydantic also takes "5" for 5, and gives the better message.
        adapter = self._adapter
        try:
            return adapter.validate_json(b"[%b]" % text)[0]
        except Exception as error:
            raise Unfit(f"does not fit {self._name}: {_first_problem(error)}") from None

    @cached_property
    def _adapter(self) -> "TypeAdapter[list[Any]]":
        from pydantic import ConfigDict, TypeAdapter

        # In a list, because a model or a dataclass at the top level cannot be given a configuration.
        config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
        annotation = self._annotation
        try:
            return TypeAdapter(list[annotation], config=config)  # type: ignore[valid-type]
        except Exception as error:
            advice = "Use a dataclass, a pydantic model or an id instead"
            if getattr(error, "code", None) == "typed-dict-version":
                advice = "Before Python 3.12, import TypedDict from typing_extensions"
            raise Unfit(f"is annotated {self._name}, which has no JSON form. {advice}") from None

    @property
    def _name(self) -> str:
        return self._annotation.__name__ if isinstance(self._annotation, type) else str(self._annotation)

    def _misfit(self, value: object, error: Exception | None) -> str:
        kind = type(value).__name__
        if isinstance(value, float) and not math.isfinite(value):
            return "is NaN or infinite, which JSON cannot hold. Use None instead"
        if "surrogate" in str(error):
            return "has a lone surrogate, which is not valid text. Use bytes instead"
        if "recursion" in str(error).lower() or "circular" in str(error).lower():
            return "contains itself, or is nested more than about 200 deep. Flatten it"
        if self._annotation is Any:
            return f"({kind}) {_UNEQUAL}. Annotate it with its type, or use plain JSON values"
        try:
            self._adapter.validate_python([value], strict=True)
        except Exception as mismatch:
            return f"({kind}) does not fit {self._name}: {_first_problem(mismatch)}"
        return f"({kind}) {_UNEQUAL} as {self._name}. Look for NaN, a subclass, or a part with a looser annotation"


def encode_unchecked(value: object) -> object:
    """As `Codec.encode`, for a value whose annotation only the worker knows."""
    if type(value) in _SCALARS and _is_plain(value):
        return value
    from pydantic_core import from_json, to_json

    try:
        text = to_json([value], bytes_mode="base64", inf_nan_mode="constants", round_trip=True)
        from_json(text, allow_inf_nan=False)
    except ValueError:
        raise Unfit(f"({type(value).__name__}) has no JSON form. Look for NaN, lone surrogates and objects") from None
    return msgspec.Raw(text[1:-1])


decode_unchecked = Codec(Any).decode


def canonical(value: object) -> str:
    """The same text for equal values, whatever the order of their dicts and sets."""
    if value is None or isinstance(value, str):
        return msgspec.json.encode(value).decode()
    if isinstance(value, int | float):
        return str(int(value) if value == int(value) else value)
    if isinstance(value, list | tuple):
        return f"[{','.join(map(canonical, value))}]"
    if isinstance(value, set | frozenset):
        return f"[{','.join(sorted(map(canonical, value)))}]"
    if isinstance(value, dict):
        return f"{{{','.join(sorted(f'{canonical(key)}:{canonical(item)}' for key, item in value.items()))}}}"
    from pydantic_core import SchemaSerializer, to_jsonable_python

    parts = SchemaSerializer({"type": "any"}).to_python(value)  # Opens models and dataclasses, and keeps their sets.
    return canonical(parts if isinstance(parts, dict) else to_jsonable_python(value, bytes_mode="base64"))


def _is_plain(scalar: object) -> bool:
    if isinstance(scalar, str):
        return scalar.isascii() or scalar.isprintable()
    if isinstance(scalar, float):
        return math.isfinite(scalar)
    return not isinstance(scalar, int) or -(2**63) <= scalar < 2**63


def _first_problem(error: Exception) -> str:
    from pydantic import ValidationError

    if not isinstance(error, ValidationError):
        return f"checking it raised {type(error).__name__}"
    problem = error.errors(include_input=False)[0]
    place = ".".join(map(str, problem["loc"][1:]))
    return f"{problem['msg']} at {place}" if place else problem["msg"]
