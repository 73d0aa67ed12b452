from contextlib import suppress

from treadle import JobCancelled, JobFailed
from treadle.contrib.django import app


def finished(result):
    with suppress(JobFailed, JobCancelled):
        app.job(result.id).result(timeout=30)
    result.refresh()
    return result
