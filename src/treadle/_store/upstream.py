"""The error that every store raises for an upstream job that it cannot accept (I6)."""

from treadle.errors import InvalidJob


def missing_upstream(job_id: str) -> InvalidJob:
    return InvalidJob(
        f"The upstream job {job_id} does not exist, or belongs to another tenant. "
        "Give `after` only jobs of the same tenant that have been enqueued and not yet pruned."
    )
