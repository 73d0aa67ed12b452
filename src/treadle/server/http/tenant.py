"""The tenant routes: the API for other programs."""

import asyncio
import time
from collections.abc import Mapping
from functools import partial
from math import ceil
from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import BeforeValidator

from treadle import _checks
from treadle._service import TooLarge, reports
from treadle._service.orders import SMALL_ORDER
from treadle._store.records import DEFAULT, FINAL, Filter, NewJob, State
from treadle.errors import InvalidJob, InvalidOption, TreadleError
from treadle.info import JobInfo
from treadle.server.http import bodies, openapi, shapes
from treadle.server.http.bodies import Json
from treadle.server.http.filters import states
from treadle.server.http.shapes import MAX_BATCH, job_of
from treadle.server.http.visit import AsTenant, DirectRoute, Visit

PAGE_SIZE = 50
MAX_PAGE_SIZE = 1_000
MAX_DEPTH = 100_000  # The store has to pass every job before a page.
MAX_WAIT = 300

# A parameter that is blank is one that was left out.
PageNumber = Annotated[int, Query(ge=1, le=MAX_DEPTH), BeforeValidator(lambda text: text or 1)]
PageSize = Annotated[int, Query(ge=1, le=MAX_PAGE_SIZE), BeforeValidator(lambda text: text or PAGE_SIZE)]

_TENANT = openapi.header(
    "X-Tenant-ID", "Required, unless the key is a tenant's.", _checks.MAX_NAME, examples=["my-tenant"]
)
_KEY = openapi.header("Idempotency-Key", "In place of the body's idempotency_key.", _checks.MAX_KEY)

router = APIRouter(prefix="/api", tags=["Tenants"])
described = partial(openapi.described, parameters=[_TENANT])


async def submit_job(visit: AsTenant) -> Response:
    with visit.site.uploads.lent_to(visit.caller) as take:
        asked = await bodies.read(visit.request, shapes.JobRequest, visit.site.max_job, take)
        if key := visit.header("Idempotency-Key"):
            if asked.idempotency_key not in (None, key):
                raise InvalidOption("The header Idempotency-Key and the body's idempotency_key differ. Keep one.")
            asked.idempotency_key = key
        job, added = await submit(visit, asked)
    return Json(job_of(visit.client, job), 201 if added else 200)


router.add_api_route(
    "/jobs",
    submit_job,
    methods=["POST"],
    route_class_override=DirectRoute,
    **described(
        shapes.Job,
        429,
        body=shapes.JobRequest,
        statuses={201: "The new job.", 200: "The job that has this idempotency key already."},
        parameters=[_TENANT, _KEY],
    ),
)


@router.post("/jobs/batch", **described(shapes.Batch, 429, body=shapes.BatchRequest, statuses={201: "In order."}))
async def submit_batch(visit: AsTenant) -> Response:
    """Adds all of the jobs or none."""
    if visit.header("Idempotency-Key"):
        raise InvalidOption("A batch takes no Idempotency-Key header. Give each job its own idempotency_key.")
    with visit.site.uploads.lent_to(visit.caller) as take:
        batch = await bodies.read(visit.request, shapes.UnreadBatch, visit.site.max_batch, take)
        jobs = await visit.call(_prepare_batch, visit, batch)
        receipts = await visit.service.submit(visit.caller, _tenant(visit), jobs)
    return Json(shapes.Batch([job_of(visit.client, job) for job, _ in receipts]), 201)


@router.get("/jobs", **described(shapes.Page, 400))
async def list_jobs(
    visit: AsTenant,
    status: Annotated[list[str], Query(default_factory=list, description="States in any case. dlq means dead.")],
    page: PageNumber = 1,
    page_size: PageSize = PAGE_SIZE,
) -> Response:
    """Newest first."""
    return await visit.call(_page, visit, Filter(states("status", status)), page, page_size)


@router.get("/jobs/{id}", **described(shapes.Job, 400, 404, 429))
async def get_job(
    visit: AsTenant,
    id: str,
    wait: Annotated[float, Query(ge=0, le=MAX_WAIT, description="Seconds to wait for the job to be final.")] = 0,
) -> Response:
    job = await visit.call(visit.service.jobs.get, visit.caller, id)
    if wait and job.state not in FINAL:
        with visit.site.holding(visit.caller):
            job = await _final(visit, job.id, time.monotonic() + wait)
    return Json(job_of(visit.client, job))


@router.delete("/jobs/{id}", **described(shapes.Job, 400, 404, 409))
async def cancel_job(
    visit: AsTenant, id: str, force: Annotated[bool, Query(description="Cancel it even if it is running.")] = False
) -> Response:
    return Json(job_of(visit.client, await visit.change(visit.service.jobs.cancel, visit.caller, id, force)))


@router.get("/dlq", **described(shapes.Page, 400))
async def list_dead_jobs(visit: AsTenant, page: PageNumber = 1, page_size: PageSize = PAGE_SIZE) -> Response:
    return await visit.call(_page, visit, Filter(frozenset({State.DEAD})), page, page_size)


@router.post("/dlq/{id}/retry", **described(shapes.Job, 400, 404, 409, 429))
async def retry_dead_job(visit: AsTenant, id: str) -> Response:
    """Gives it fresh retries. It counts against the tenant's quotas."""
    return Json(job_of(visit.client, await visit.change(visit.service.jobs.replay, visit.caller, id)))


@router.get("/rate-limits", **described(shapes.RateLimits, 400))
async def get_rate_limits(visit: AsTenant) -> Response:
    """A limit that is null does not apply."""
    [own] = await visit.call(reports.tenants, visit.client, visit.caller)
    per_minute = shapes.PerMinute(own.per_minute_limit, own.submitted, ceil(own.reset_in))
    return Json(shapes.RateLimits(shapes.Concurrent(own.concurrent_limit, own.running), per_minute))


@router.get("/queue/stats", **described(shapes.Stats, 400))
async def get_stats(visit: AsTenant) -> Response:
    stats = await visit.call(visit.service.jobs.stats, visit.caller)
    queues = {name: shapes.Counts(**_totalled(queue.counts)) for name, queue in stats.queues.items()}
    return Json(shapes.Stats(**_totalled(stats.counts), queues=queues))


async def submit(visit: Visit, asked: shapes.JobRequest) -> tuple[JobInfo, bool]:
    small = int(visit.request.headers.get("content-length", SMALL_ORDER)) < SMALL_ORDER
    job = _prepare(visit, asked) if small else await visit.call(_prepare, visit, asked)
    [receipt] = await visit.service.submit(visit.caller, _tenant(visit), [job])
    return receipt


def _tenant(visit: Visit) -> str:
    return visit.caller.tenant or DEFAULT


def _prepare(visit: Visit, asked: shapes.JobRequest) -> NewJob:
    task = visit.service.task(visit.caller, asked.job_type)
    return visit.service.prepare(visit.caller, _tenant(visit), task, asked.order())


def _prepare_batch(visit: Visit, batch: shapes.UnreadBatch) -> list[NewJob]:
    if len(batch.jobs) > MAX_BATCH:
        raise InvalidJob(f"The batch has {len(batch.jobs):,} jobs, and the limit is {MAX_BATCH:,}. Split it.")
    jobs = []
    for index, text in enumerate(batch.jobs):
        try:
            if len(text) > visit.site.max_job:  # Before it is built, which can take 25 times its size.
                raise TooLarge(f"A job may have {visit.site.max_job:,} bytes. Send less, or raise TREADLE_MAX_PAYLOAD.")
            jobs.append(_prepare(visit, bodies.parse(text, shapes.JobRequest)))
        except TreadleError as error:
            raise type(error)(f"jobs[{index}]: {error}") from None
    return jobs


def _page(visit: Visit, where: Filter, number: int, size: int) -> Response:
    skip, jobs = (number - 1) * size, visit.service.jobs
    total = jobs.tally(visit.caller, where).total()
    if skip >= total:
        return Json(shapes.Page([], total, number, size, has_next=False))
    if skip >= MAX_DEPTH:
        raise InvalidOption(f"Pages reach the newest {MAX_DEPTH:,} jobs. Filter by status, or use /api/own/jobs.")
    page = jobs.page(visit.caller, where, size, skip=skip)
    shown = [job_of(visit.client, job) for job in page]
    return Json(shapes.Page(shown, total, number, size, has_next=page.next_cursor is not None))


async def _final(visit: Visit, job_id: str, deadline: float) -> JobInfo:
    """The job once it is final, or else as it is when the time is up, the server stops or the caller leaves."""
    with visit.client.link.watcher.watching(job_id) as watch:
        if (job := await visit.call(visit.service.jobs.get, visit.caller, job_id)).state in FINAL:
            return job
        ended = asyncio.wrap_future(watch)
        while not ended.done() and (left := deadline - time.monotonic()) > 0:
            await asyncio.wait([ended], timeout=min(left, 1))
            if visit.site.stopping or await visit.request.is_disconnected():
                break
    return await visit.call(visit.service.jobs.get, visit.caller, job_id)


def _totalled(counts: Mapping[str, int]) -> dict[str, int]:
    return {str(state): count for state, count in counts.items()} | {"total": sum(counts.values())}
