"""The refusals that all stores word alike."""

import re
from functools import cache

from treadle._base.version import __version__
from treadle.errors import InvalidJob, StoreError


def missing_upstream(job_id: str) -> InvalidJob:
    """Return the error for an upstream job that a store cannot accept (I6)."""
    return InvalidJob(
        f"The upstream job {job_id} does not exist, or belongs to another tenant. "
        "Give `after` only jobs of the same tenant that have been enqueued and not yet pruned."
    )


@cache
def check_format(location: str, found: int, needed: int, oldest_release: str) -> None:
    """Refuse a store whose format is older than this release needs, or is newer and no longer admits this release."""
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
