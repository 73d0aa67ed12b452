"""Refusing a key that occurs twice in one JSON object. msgspec would keep the last value and drop the other."""

import json
from collections import Counter
from contextlib import suppress

from treadle._base.text import shown
from treadle.errors import InvalidOption


def refuse_repeated_keys(text: str) -> None:
    """The text must be valid JSON."""
    with suppress(RecursionError):  # Deep nesting is refused elsewhere, with a message of its own.
        _decoder.decode(text)


def _check_object(fields: list[tuple[str, object]]) -> None:
    if len(dict(fields)) < len(fields):
        [(name, _)] = Counter(name for name, _ in fields).most_common(1)
        raise InvalidOption(f"The field {shown(name)} is given more than once. Keep one.")


# Numbers stay text, since `int` refuses very long ones.
_decoder = json.JSONDecoder(object_pairs_hook=_check_object, parse_int=str)
