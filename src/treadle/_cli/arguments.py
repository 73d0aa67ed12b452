"""From the words of a command line to a task's arguments."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from treadle._values.signature import Signature
from treadle.errors import InvalidJob

Call = tuple[Sequence[Any], Mapping[str, Any]]


def split(words: Sequence[str], whole: Mapping[str, Any]) -> tuple[tuple[str, ...], dict[str, str]]:
    """The positional words, and those written as name=value or given in the object `whole`."""
    positional, named = [], {name: json.dumps(value) for name, value in whole.items()}
    for word in words:
        name, equals, value = word.partition("=")
        if not (equals and name.isidentifier()):
            positional.append(word)
        elif name in named:
            raise InvalidJob(f"The argument {name!r} is given twice. Keep one.")
        else:
            named[name] = value
    return tuple(positional), named


def unchecked(positional: Sequence[str], named: Mapping[str, str]) -> Call:
    """Each word is the JSON value that it spells, or else text."""
    return [*map(_value, positional)], {name: _value(word) for name, word in named.items()}


def checked(signature: Signature, positional: tuple[str, ...], named: Mapping[str, str]) -> Call:
    """As `unchecked`, but rebuilt by the annotations, which also decide whether 123 is a number or text."""

    def reading(name: str, word: str, variadic: bool = False) -> Any:
        value = _value(word)
        for candidate in (value, word):
            with suppress(InvalidJob):
                text = json.dumps(candidate).encode()
                signature._rebuild(name, [text] if variadic else text)
                return candidate
        return value  # `decode` says what is wrong with it.

    values = {
        name: [reading(name, word, True) for word in given] if isinstance(given, tuple) else reading(name, given)
        for name, given in signature.name_arguments(positional, named).items()
    }
    return signature.decode(json.dumps(values).encode())


def _value(word: str) -> Any:
    try:
        return msgspec.json.decode(word)
    except RecursionError:
        raise InvalidJob("An argument is nested more than about 200 deep. Flatten it.") from None
    except ValueError as error:
        if re.match(r"""\s*(\{\s*(["']|\w+\s*:)|\[\s*["'{])""", word):
            raise InvalidJob(
                f"An argument starts like JSON, but {error}. Put JSON in single quotes, with double quotes inside."
            ) from None
        return word
