"""The tenant routes: the API for other programs."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from math import ceil
from typing import Annotated

import msgspec
from fastapi import APIRouter, Query, Response
from pydantic import BeforeValidator

from treadle._client.connection import connect, store_of
from treadle._model import checks
from treadle._model.records import DEFAULT, FINAL, Filter, NewJob, State
from treadle._ops import reports
from treadle._ops.errors import TooLarge
from treadle._ops.jobs import find
from treadle._ops.reading import JobView, parts
from treadle.errors import InvalidOption, TreadleError
from treadle.job import clean_id
from treadle.server.http import bodies, openapi, shapes
from treadle.server.http.context import AsTenant, DirectRoute, RequestContext
from treadle.server.http.filters import states
from treadle.server.http.replies import Json, encoded
from treadle.server.http.shapes import job_of

PAGE_SIZE = 50
MAX_PAGE_SIZE = 1_000
MAX_DEPTH = 100_000  # The store has to pass every job before a page.
MAX_WAIT = 300

# A blank one stands for its default.
PageNumber = Annotated[int, Query(ge=1, le=MAX_DEPTH), BeforeValidator(lambda text: text or 1)]
PageSize = Annotated[int, Query(ge=1, le=MAX_PAGE_SIZE), BeforeValidator(lambda text: text or PAGE_SIZE)]

_TENANT = openapi.header(
    "X-Tenant-ID", "Required, unless the key is a tenant's.", checks.MAX_NAME, examples=["my-tenant"]
)
_KEY = openapi.header("Idempotency-Key", "In place of the body's idempotency_key.", checks.MAX_KEY)

router = APIRouter(prefix="/api", tags=["Tenants"])
described = partial(openapi.described, parameters=[_TENANT])


async def submit_job(visit: AsTenant) -> Response:
    job, added = await submit(visit, lambda body: prepare(visit, bodies.parse(body, shapes.JobRequest)))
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
    service, caller = visit.service, visit.caller
    with service.room.lent_to(caller) as take:
        body = await bodies.receive(visit.request, service.max_batch, take)
        batch = await service.check(caller, len(body), _split_batch, body)
        jobs: list[NewJob] = []
        for texts in parts(batch, len):
            jobs += await service.check(caller, sum(map(len, texts)), _prepare_part, visit, texts, len(jobs))
        receipts = await service.submit(caller, jobs)
    if not any(each.kept for each in receipts):
        return Json(shapes.Batch([job_of(visit.client, each.job) for each in receipts]), 201)
    reply = await service.array(
        caller,
        parts(receipts, lambda each: each.kept.size if each.kept else len(each.job.args)),
        lambda part: [job_of(visit.client, job) for job in service.jobs.received(caller, part)],
        msgspec.json.encode(shapes.Batch([])),
    )
    return encoded(reply, 201)


@router.get("/jobs", **described(shapes.Page, 400))
async def list_jobs(
    visit: AsTenant,
    status: Annotated[list[str], Query(default_factory=list, description="States in any case. dlq means dead.")],
    page: PageNumber = 1,
    page_size: PageSize = PAGE_SIZE,
) -> Response:
    """Newest first."""
    return await _page(visit, Filter(states("status", status)), page, page_size)


@router.get("/jobs/{id}", **described(shapes.Job, 400, 404, 429))
async def get_job(
    visit: AsTenant,
    id: str,
    wait: Annotated[float, Query(ge=0, le=MAX_WAIT, description="Seconds to wait for the job to be final.")] = 0,
) -> Response:
    job = await visit.call(visit.service.jobs.get, visit.caller, id)
    if wait and job.info.state not in FINAL:
        del job  # It may be megabytes, and a thousand requests may wait.
        with visit.site.holding(visit.caller):
            job = await _final(visit, clean_id(id), time.monotonic() + wait)
    return Json(job_of(visit.client, job))


@router.delete("/jobs/{id}", **described(shapes.Job, 400, 404, 409))
async def cancel_job(
    visit: AsTenant, id: str, force: Annotated[bool, Query(description="Cancel it even if it is running.")] = False
) -> Response:
    return Json(job_of(visit.client, await visit.change(visit.service.jobs.cancel, visit.caller, id, force)))


@router.get("/dlq", **described(shapes.Page, 400))
async def list_dead_jobs(visit: AsTenant, page: PageNumber = 1, page_size: PageSize = PAGE_SIZE) -> Response:
    return await _page(visit, Filter(frozenset({State.DEAD})), page, page_size)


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
    queues = await visit.call(visit.service.jobs.counts_by_queue, visit.caller)
    by_queue = {name: shapes.Counts(**_totalled(counts)) for name, counts in queues.items()}
    return Json(shapes.Stats(**_totalled(sum(queues.values(), Counter())), queues=by_queue))


async def submit(visit: RequestContext, build: Callable[[bytearray], NewJob]) -> tuple[JobView, bool]:
    """Add the job that `build` makes of the request's body."""
    service, caller = visit.service, visit.caller
    with service.room.lent_to(caller) as take:
        body = await bodies.receive(visit.request, service.max_job, take)
        return await service.submit_one(caller, await service.check(caller, len(body), build, body))


def prepare(visit: RequestContext, asked: shapes.JobRequest) -> NewJob:
    if key := visit.header("Idempotency-Key"):
        if asked.idempotency_key not in (None, key):
            raise InvalidOption("The header Idempotency-Key and the body's idempotency_key differ. Keep one.")
        asked.idempotency_key = key
    task = visit.service.task(visit.caller, asked.job_type)
    return visit.service.prepare(visit.caller, visit.caller.tenant or DEFAULT, task, asked.order())


def _split_batch(body: bytearray) -> list[msgspec.Raw]:
    texts = bodies.decode(body, shapes.UnreadBatch).texts()
    # msgspec keeps the last of several lists, which is then shorter than all that lies between the outer brackets.
    if len(bodies.decode(body, shapes.WholeBatch).jobs) < body.rindex(b"]") - body.index(b"["):
        raise InvalidOption("The field 'jobs' is given more than once. Put all the jobs in one list.")
    return texts


def _prepare_part(visit: RequestContext, texts: list[msgspec.Raw], first: int) -> list[NewJob]:
    jobs, most = [], visit.service.max_job
    for index, text in enumerate(texts, first):
        try:
            if len(text) > most:  # Before it is built, which can take 25 times its size.
                raise TooLarge(f"A job may have {most:,} bytes. Send less, or raise TREADLE_MAX_PAYLOAD.")
            jobs.append(prepare(visit, bodies.parse(text, shapes.JobRequest)))
        except TreadleError as error:
            raise type(error)(f"jobs[{index}]: {error}") from None
    return jobs


async def _page(visit: RequestContext, where: Filter, number: int, size: int) -> Response:
    skip, jobs, caller = (number - 1) * size, visit.service.jobs, visit.caller
    total = (await visit.call(jobs.tally, caller, where)).total()
    if skip >= total:
        return Json(shapes.Page([], total, number, size, has_next=False))
    if skip >= MAX_DEPTH:
        raise InvalidOption(f"Pages reach the newest {MAX_DEPTH:,} jobs. Filter by status, or use /api/own/jobs.")
    page = await visit.call(find, visit.client, caller, where, size, None, skip)
    page.require_bounded("page_size=10")
    reply = await visit.service.array(
        caller,
        parts(page.jobs, lambda job: job.size),
        lambda part: [job_of(visit.client, job) for job in jobs.read(caller, where, part)],
        msgspec.json.encode(shapes.Page([], total, number, size, has_next=page.next_cursor is not None)),
    )
    return encoded(reply)


async def _final(visit: RequestContext, job_id: str, deadline: float) -> JobView:
    """The job once it is final, or else as it is when the time is up, the server stops or the caller leaves."""
    with connect(visit.client).watcher.watching(job_id) as watch:
        state = (await visit.call(store_of(visit.client).states, [job_id])).get(job_id)
        ended = asyncio.wrap_future(watch)
        while state not in (None, *FINAL) and not ended.done() and (left := deadline - time.monotonic()) > 0:
            await asyncio.wait([ended], timeout=min(left, 1))
            if visit.site.stopping or await visit.request.is_disconnected():
                break
    await visit.require_valid_key()
    return await visit.call(visit.service.jobs.get, visit.caller, job_id)


def _totalled(counts: Counter[State]) -> dict[str, int]:
    return {str(state): counts[state] for state in State} | {"total": counts.total()}
