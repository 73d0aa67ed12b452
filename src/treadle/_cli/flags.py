"""Values as they are typed in a shell."""

from collections.abc import Collection, Iterable

from treadle import _checks


def separated(values: Iterable[str] | None) -> list[str] | None:
    """The items of a flag that may be repeated or hold commas."""
    if values is None:
        return None
    return [item.strip() for value in values for item in value.split(",") if item.strip()]


def duration(flag: str, text: str | None) -> float | None:
    return None if text is None else _checks.parse_duration(flag, text)


def choice(flag: str, text: str, choices: Collection[str]) -> str:
    if (word := text.strip().lower()) not in choices:
        raise _checks.refuse(flag, f"one of {', '.join(choices)}", text)
    return word
