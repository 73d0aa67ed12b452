"""Which releases can use which stores. Every kind of store records its format's number and its oldest release."""

import re
from functools import cache

from treadle._base.version import __version__
from treadle.errors import StoreError


@cache
def check_format(location: str, found: int, needed: int, oldest_release: str) -> None:
    """Refuse a store that this release cannot use. A newer format is fine as long as it admits this release."""
    if _release(oldest_release) > _release(__version__):
        raise StoreError(
            f"The store at {location} needs Treadle {oldest_release} or later, and this is {__version__}. "
            "Upgrade Treadle here."
        )
    if found < needed:
        raise StoreError(
            f"The store at {location} has format {found}, and Treadle {__version__} needs {needed}. "
            "Run `treadle migrate`."
        )


def _release(version: str) -> tuple[int, ...]:
    """A pre-release counts as the release that it leads to."""
    return tuple(int(number) for number in re.findall("[0-9]+", version)[:3])
