from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import httpx

from treadle import App, GiveUp, Limit, RetryLater, current_job

HOUR = 3600
WAITS = [10, 60, 600, HOUR]  # The last one repeats.
RETRIES = 3 + 72  # Three quick ones, and then one an hour for three days.

app = App()
web = httpx.AsyncClient(timeout=10)
app.on_shutdown(web.aclose)


@app.task(limit=Limit(by="endpoint", ordered=True, rate="10/s"), retries=RETRIES, backoff=WAITS, timeout=30)
async def deliver(endpoint: str, event: dict) -> int:
    job = current_job()
    response = await web.post(endpoint, json=event, headers={"Idempotency-Key": job.id})
    wait = retry_after(response)
    # Waiting as asked spends no retry. An endpoint that never stops asking must not be tried for ever.
    if wait is not None and job.attempt <= RETRIES:
        raise RetryLater(wait)
    if response.status_code == 410:
        raise GiveUp("the endpoint is gone")
    return response.raise_for_status().status_code


def retry_after(response: httpx.Response) -> float | None:
    """The seconds that a busy endpoint asks for, up to a day. It may give a number or a date."""
    text = response.headers.get("Retry-After", "").strip()
    if response.status_code in (429, 503):
        with suppress(ValueError, TypeError):
            seconds = (
                int(text) if text.isdecimal() else (parsedate_to_datetime(text) - datetime.now(UTC)).total_seconds()
            )
            return min(max(seconds, 0), 24 * HOUR)
    return None
