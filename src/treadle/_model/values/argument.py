"""One argument of a stored call, as a plain JSON value that does not depend on how the caller spelt it."""

import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from inspect import Parameter
from typing import Any

import msgspec

from treadle._base.imports import lazy_property
from treadle._model import checks
from treadle._model.values.codec import Unfit, encode_unchecked, normalised
from treadle._model.values.signature import Signature, split_arguments
from treadle.errors import InvalidOption


def unevaluated_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Return the signature without evaluating its annotations, which may name types that are not defined yet."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


class Argument:
    def __init__(self, option: str, task: str, function: Callable[..., Any], name: str) -> None:
        parameters = unevaluated_signature(function).parameters.values()
        named = {each.name: each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)}
        if name not in named:
            raise InvalidOption(f"{option} is {name!r}, which is no parameter of {task}. {checks.suggest(name, named)}")
        self._parameter = named[name]
        by_position = self._parameter.kind <= Parameter.POSITIONAL_OR_KEYWORD
        self._keys = (name, str(list(named).index(name))) if by_position else (name,)

    def read(self, payload: bytes, signature: Callable[[], Signature]) -> Any:
        """Return the value that the task will get, so that "42" from `app.ref` is 42 for an `int`.

        An argument that does not fit its annotation is returned as it was written, or as None if it cannot be read at
        all. Nothing is raised here, because such a job goes dead with the reason when a worker starts it.
        """
        with suppress(ValueError, RecursionError, Unfit):
            texts = split_arguments(payload)
            text = next((texts[key] for key in self._keys if key in texts), None) or self._default
            with suppress(Exception):  # Users' validators and serializers may raise anything.
                return normalised(signature().decode_argument(self._parameter.name, text))
            return msgspec.json.decode(text)
        return None

    @lazy_property
    def _default(self) -> bytes:
        default = self._parameter.default
        return msgspec.json.encode(None if default is Parameter.empty else encode_unchecked(default))
