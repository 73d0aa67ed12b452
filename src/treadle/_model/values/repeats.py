"""A key that occurs twice in one JSON object. msgspec keeps the last value, and the other would be lost in silence."""

import json
from collections import Counter
from contextlib import suppress

from treadle._base.text import shown
from treadle.errors import InvalidOption


def refuse_repeated_keys(text: str) -> None:
    """The text must be valid JSON."""
    with suppress(RecursionError):  # Such a depth is refused in its own words.
        _decoder.decode(text)


def _check_object(fields: list[tuple[str, object]]) -> None:
    if len(dict(fields)) < len(fields):
        [(name, _)] = Counter(name for name, _ in fields).most_common(1)
        raise InvalidOption(f"The field {shown(name)} is given more than once. Keep one.")


# Numbers stay text, since `int` refuses very long ones.
_decoder = json.JSONDecoder(object_pairs_hook=_check_object, parse_int=str)
