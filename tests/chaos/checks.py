"""Checking the promises on the evidence. Each check yields its breaches, and none depends on the machine's speed."""

from collections import Counter
from datetime import datetime
from itertools import pairwise
from math import inf

from tests.chaos import durable_checks, front_end_checks, option_checks, tasks, workflow_checks
from tests.chaos.evidence import FINAL, ROUNDING, UNNAMED, grouped
from tests.chaos.tasks import LEASE
from treadle._model.rules.history import MAX_ENTRIES

CHECKS = [*durable_checks.CHECKS, *front_end_checks.CHECKS, *option_checks.CHECKS, *workflow_checks.CHECKS]
STEADY = LEASE / 2  # After a longer gap between its renewals, a worker counts as having just connected.
OUTAGE_GRACE = 30
CALL_TIMEOUT = 5  # A call that a fault has hit may fail this much later.


def check(function):
    CHECKS.append(function)
    return function


def breaches(evidence):
    """By the name of each check that has any."""
    return {each.__name__: found for each in CHECKS if (found := list(each(evidence)))}


def _arguments(job):
    return next(iter(job.args.values())) if job.task == "batched" else job.args


# Promise 1


@check
def no_job_is_lost(evidence):
    for enqueued in evidence.enqueued:
        if enqueued.job in evidence.fleeted or enqueued.job in evidence.deleting:
            continue
        if not (job := evidence.jobs.get(enqueued.job)) or _arguments(job)["label"] != enqueued.label:
            yield f"{enqueued.job} was enqueued as {enqueued.label}, and the store has {job}"
    for job_id in evidence.runs.keys() - evidence.jobs.keys() - evidence.deleting:
        yield f"{job_id} ran, and the store does not have it"


@check
def an_api_key_works_until_it_is_revoked(evidence):
    for key, works in evidence.keys.items():
        if works is not None and works != (key in evidence.working_keys):
            yield f"a key that was {'created is lost' if works else 'revoked still works'}"


@check
def no_job_is_stored_twice(evidence):
    labels = Counter(filter(None, (_arguments(job).get("label") for job in evidence.jobs.values())))
    yield from (f"{label} is stored {times} times" for label, times in labels.items() if times > 1)


# Promise 2


@check
def no_job_is_stuck(evidence):
    for job in evidence.jobs.values():
        if job.state not in FINAL:
            yield f"{job.id} ({job.task}) is still {job.state}: {job.wait_reason}"
    yield from (f"{claim.id} is still claimed" for claim in evidence.claims)


@check
def every_outcome_is_that_of_a_run(evidence):
    for job in evidence.jobs.values():
        if job.state == "completed" and not (job.attempts and job.attempts[-1].outcome == "completed"):
            yield f"{job.id} is completed, and its last attempt is not"
        if job.state == "cancelled" or job.task in UNNAMED:
            continue
        for attempt, run in evidence.accepted(job):
            start, end = evidence.starts.get(run), evidence.ends.get(run)
            outcome = "unwound" if attempt.outcome == "suspended" else attempt.outcome
            if not end or (start.job, start.attempt, end.outcome) != (job.id, attempt.number, outcome):
                stored = f"{attempt.outcome} ({attempt.error})"
                yield f"attempt {attempt.number} of {job.id} is {stored}, and the journal has {start}, {end}"


@check
def every_job_has_one_final_state(evidence):
    """A stale outcome that is let in brings its stale history along, which lacks the attempts that came after."""
    for job in evidence.jobs.values():
        if job.id in evidence.cancelled and job.state != "cancelled":
            yield f"{job.id} was cancelled, and is {job.state}"
        if job.state in ("completed", "dead") and job.attempts:
            for start in evidence.runs[job.id]:
                if start.attempt > (last := job.attempts[-1].number):
                    yield f"{job.id} is {job.state} by attempt {last}, and {start.run} ran attempt {start.attempt}"


@check
def a_job_runs_again_only_for_a_reason(evidence):
    """Every run counts in the store, unless its process or its worker's lease ended before the job did."""
    for job in evidence.jobs.values():
        if job.state not in ("completed", "dead") or len(evidence.runs[job.id]) < 2:
            continue
        accepted, finished_at = {run for _, run in evidence.accepted(job)}, job.finished_at.timestamp()
        # These attempts name no run. A worker kills a child that is paused while it should stop a coroutine.
        unnamed = {a.number for a in job.attempts if a.outcome in ("postponed", "timed_out")}
        unnamed |= {a.number for a in job.attempts if "killed because" in (a.error or "")}
        if job.id in evidence.meddled:
            unnamed |= {a.number for a in job.attempts if a.outcome == "cancelled"}
        if len(job.attempts) == MAX_ENTRIES:  # A history keeps only the first attempt and the latest ones.
            unnamed |= set(range(2, job.attempts[1].number))
        for start in evidence.runs[job.id]:
            if start.run in accepted:
                continue
            if min(evidence.doomed.get(name, inf) for name in (start.process, start.worker)) <= finished_at:
                continue
            if evidence.may_have_lapsed(start.worker, job.created_at.timestamp(), finished_at):
                continue
            if start.attempt not in unnamed:
                yield f"{job.id} ran again, though nothing happened to {start.run}"
            unnamed.discard(start.attempt)


@check
def a_restart_costs_no_worker_its_jobs(evidence):
    """A worker whose lease was live when the server stopped has 30 s from its start to come back."""
    for job, attempt, worker in rescues(evidence):
        rescued_at = attempt.finished_at.timestamp()
        seen_at = max((at for at in evidence.renewals[worker] if at < rescued_at), default=-inf)
        for outage in evidence.outages if evidence.doomed.get(worker, inf) > rescued_at else ():
            was_live = outage.node is None and outage.began - LEASE < seen_at < outage.ended
            if was_live and outage.ended < rescued_at < outage.ended + OUTAGE_GRACE:
                yield f"{job.id} was taken from {worker} {rescued_at - outage.ended:.1f} s after a restart"


@check
def a_stalled_log_stops_no_heartbeat(evidence):
    """Of a worker that was in touch before, while another stayed in touch throughout."""
    stretches = [each for times in evidence.renewals.values() for each in _steady_stretches(times)]
    for stall in evidence.stalled_logs:
        began, ended, times = stall.began, stall.ended, evidence.renewals[stall.worker]
        if evidence.doomed.get(stall.worker, inf) < ended or _outages(evidence, stall.worker, began, ended):
            continue
        was_in_touch = any(began - STEADY < at < began for at in times)
        could_renew = any(since < began and ended < until for since, until in stretches)
        if was_in_touch and could_renew and not any(ended - LEASE - STEADY < at < ended for at in times):
            yield f"{stall.worker} renewed nothing while its log was stalled"


def _outages(evidence, worker, since, until):
    seat = worker.partition("-")[0]
    outages = (each for each in evidence.outages if each.node in (None, seat))
    return [each for each in outages if each.began <= until and since <= each.ended + CALL_TIMEOUT]


# Promise 3


@check
def a_dead_workers_jobs_are_rescued_in_time(evidence):
    """By any worker that stays in touch until its own deadline."""
    stretches = []
    for worker, times in evidence.renewals.items():  # One that is stopping renews, and does not rescue.
        working = [at for at in times if at < evidence.doomed.get(worker, inf)]
        stretches += [(worker, since, until) for since, until in _steady_stretches(working)]
    for job, attempt, worker in rescues(evidence):
        seen_at = max(evidence.renewals[worker])
        # A renewal that was on its way may arrive after the kill.
        due, rescued_at = max(evidence.doomed.get(worker, inf), seen_at) + LEASE + 2, attempt.finished_at.timestamp()
        for rescuer, since, until in stretches if rescued_at > due else ():
            deadline = max(due, since + 3, _last_back(evidence, rescuer, since, seen_at, rescued_at) + OUTAGE_GRACE + 5)
            if deadline <= until and deadline < rescued_at:
                yield f"{job.id} was rescued from {worker} {rescued_at - deadline:.2f} s late, by {rescuer}'s deadline"
                break


def _last_back(evidence, rescuer, steady_since, since, until):
    """When the server last came back to a worker, if that was between these times."""
    ends = [each.ended + CALL_TIMEOUT for each in _outages(evidence, rescuer, since, until)]
    if evidence.has_server and steady_since > max(since, evidence.renewals[rescuer][0]):
        ends.append(steady_since)
    if any(each.node is None and since < each.ended + 1 for each in evidence.outages if each.ended < steady_since):
        ends.append(evidence.renewals[rescuer][0])  # One that starts after a restart counts from its own start.
    return max(ends, default=-inf)


def rescues(evidence):
    for job in evidence.jobs.values():
        for attempt in job.attempts:
            if "stopped renewing" in (attempt.error or "") and (worker := evidence.worker_names.get(attempt.worker)):
                yield job, attempt, worker


def _steady_stretches(times):
    since = None
    for last, following in zip(times, [*times[1:], inf], strict=False):
        since = since or last
        if following - last > STEADY:
            yield since, last
            since = None


# Promise 4


@check
def no_worker_exits_by_itself(evidence):
    """One that finds its store away as it starts exits, as it should."""
    worked = {start.worker for start in evidence.starts.values()} - evidence.doomed.keys()
    for exit in evidence.exits:
        if exit.name in worked or "Traceback" in exit.last_words:
            yield f"{exit.name} exited unasked, with code {exit.code}:\n{exit.last_words}"


@check
def a_job_takes_at_most_five_workers_down(evidence):
    """In a row: the count starts again when another fault delays an attempt or ends it in another way."""
    for job in evidence.of_task("killing"):
        starts, losses = {start.attempt: start.at for start in evidence.runs[job.id]}, 0
        for attempt in job.attempts:
            was_prompt = starts.get(attempt.number, inf) < attempt.started_at.timestamp() + LEASE
            losses = losses + 1 if was_prompt and "stopped renewing" in (attempt.error or "") else 0
            if losses == 6:
                yield f"{job.id} took down more than five workers in a row"


@check
def only_its_own_failures_count_against_a_job(evidence):
    for job in evidence.jobs.values():
        if job.state == "cancelled" and (job.queue == tasks.FICKLE or job.task == "hanging"):
            continue
        if job.state == "cancelled" and job.parent_id in evidence.meddled:
            continue
        if job.task == "expiring" and job.state != "completed" and not job.failures:  # Expiry has its own check.
            continue
        if job.task == "restarting" and (job.state, job.failures) == ("completed", 0):  # Its retry forgave a failure.
            continue
        failures = sum(attempt.outcome in ("failed", "timed_out") for attempt in job.attempts)
        if (
            job.args.get("fate") == "brittle"
        ):  # Its first failure makes it dead, and the operator's retry forgives that.
            if job.failures != (job.state == "dead") or (job.state == "dead" and "GiveUp" not in job.error):
                yield f"{job.id} ({job.task}) is {job.state} after {job.failures} failures: {job.error}"
            if job.state != "cancelled":
                continue
        if job.failures != failures or (job.task == "doomed" and failures > tasks.DOOMED_RETRIES + 1):
            yield f"{job.id} ({job.task}) has spent {job.failures} retries on {failures} failures"
        is_doomed = job.task in ("doomed", "killing") or job.args.get("always") or _arguments(job).get("fate") == "dead"
        expected = "dead" if is_doomed else "completed"
        if job.state in FINAL and job.state != expected:
            yield f"{job.id} ({job.task}) is {job.state}: {job.error}"


# Promise 5


@check
def no_concurrency_limit_is_exceeded(evidence):
    for account, jobs in grouped(evidence.of_task("limited"), lambda job: job.args["account"]).items():
        most = 1 if account.startswith(tasks.OVERRIDDEN) else tasks.CONCURRENCY
        yield from _over_limit(evidence.spans(jobs), most, f"account {account}")


@check
def no_tenants_limit_is_exceeded(evidence):
    jobs = [job for job in evidence.jobs.values() if job.tenant == tasks.CAPPED_TENANT]
    yield from _over_limit(evidence.spans(jobs), tasks.CAP, "the capped tenant")


def _over_limit(spans, most, whose):
    running = 0
    for at, change in sorted([(start, +1) for start, _ in spans] + [(end, -1) for _, end in spans]):
        running += change
        if change > 0 and running > most:
            yield f"{running} jobs of {whose} were counted at {at:.6f}"


@check
def no_rate_is_exceeded(evidence):
    """A claim is only known to lie between its enqueue and its start, so this counts from a burst's enqueue."""
    for burst, jobs in grouped(evidence.of_task("rated"), lambda job: job.args["burst"]).items():
        # A claim that began before the enqueue may see its jobs, and is counted from its own beginning.
        opened_at = min(job.created_at for job in jobs).timestamp() - 1
        for earlier, at in enumerate(sorted(start.at for job in jobs for start in evidence.runs[job.id])):
            if at < opened_at + earlier // tasks.RATE:
                yield f"run {earlier + 1} of burst {burst} started too soon"


@check
def no_tenants_quota_is_exceeded(evidence):
    """A job is counted a moment apart from its `created_at`, so this measures from the start of the round."""
    began = min(job.created_at for job in evidence.jobs.values()).timestamp() - 1
    times = sorted(job.created_at.timestamp() for job in evidence.jobs.values() if job.tenant == tasks.METERED_TENANT)
    for earlier, at in enumerate(times):
        if at < began + 60 * (earlier // tasks.QUOTA):
            yield f"job {earlier + 1} of the metered tenant was accepted too soon"


@check
def no_tenant_has_too_many_jobs_waiting(evidence):
    """A job is known to wait from the answer to its request until its delay ends."""
    bounded = {job.id for job in evidence.jobs.values() if job.tenant == tasks.BOUNDED_TENANT}
    spans = [(each.at, each.due) for each in evidence.enqueued if each.job in bounded and each.at < each.due]
    yield from _over_limit(spans, tasks.MAX_PENDING, "the bounded tenant")


# Order, replacing and batches


@check
def no_job_starts_out_of_order(evidence):
    """No run of a job, even one that does not count, begins until the job before it has had its last run."""
    for line, jobs in grouped(evidence.of_task("ordered"), lambda job: job.args["line"]).items():
        for earlier, later in pairwise(sorted(jobs, key=lambda job: job.args["place"])):
            ended_at = max((end for _, end in evidence.spans([earlier])), default=0) if earlier.finished_at else inf
            if any(start.at < ended_at for start in evidence.runs[later.id]):
                yield f"job {later.args['place']} of line {line} started before job {earlier.args['place']} had ended"


@check
def no_replacing_request_is_lost(evidence):
    """The job that a request was answered with runs with its version or a later one, and never one rolled back."""
    for request in evidence.replaced:
        job = evidence.jobs.get(request.job)
        if not job or (job.state == "completed" and int(job.result.split()[1]) < request.version):
            yield f"version {request.version} of {request.key} went to {request.job}, and the store has {job}"
    for job in evidence.of_task("debounced"):
        if job.args["version"] < 0 or (job.result and int(job.result.split()[1]) != job.args["version"]):
            yield f"{job.id} has version {job.args['version']}, and its result is {job.result}"


@check
def a_batch_has_one_group_and_each_job_its_own_outcome(evidence):
    jobs = {_arguments(job)["label"]: job for job in evidence.of_task("batched")}
    for batch in evidence.batches:
        groups = {(jobs[label].tenant, _arguments(jobs[label])["kind"]) for label in batch.labels}
        if len(batch.labels) > tasks.BATCH_SIZE or [tenant for tenant, _ in groups] != [batch.tenant]:
            yield f"a batch of {batch.tenant} had {len(batch.labels)} jobs, of {sorted(groups)}"
    ran = {label for batch in evidence.batches for label in batch.labels}
    for label, job in jobs.items():
        outcome = {"completed": job.result, "dead": str(job.error).removeprefix("ValueError: ")}.get(job.state)
        if outcome and (outcome != label or label not in ran):
            yield f"{job.id} ({label}) is {job.state} with {outcome}"


# Delays, workflows, schedules and counts


@check
def no_job_starts_early(evidence):
    for enqueued in evidence.enqueued:
        upstream = evidence.spans(evidence.jobs[each] for each in enqueued.after if each in evidence.jobs)
        due = max([enqueued.due, *(end for _, end in upstream)])
        for start in evidence.runs[enqueued.job]:
            if start.at < due - ROUNDING:
                yield f"{enqueued.job} started {due - start.at:.3f} s before its time or its upstream jobs' end"


@check
def a_tick_makes_one_job(evidence):
    ticks = Counter((job.args["schedule"], job.result.split()[1]) for job in evidence.of_task("tick") if job.result)
    for (schedule, tick), jobs in ticks.items():
        if jobs > 1 or (schedule == "cron" and datetime.fromisoformat(tick).timestamp() % 60):
            yield f"schedule {schedule} made {jobs} jobs for {tick}"


@check
def a_schedule_without_overlap_has_one_job_at_a_time(evidence):
    for earlier, later in pairwise(sorted(evidence.of_task("lap"), key=lambda job: job.created_at)):
        if any(start.at < end for start in evidence.runs[later.id] for _, end in evidence.spans([earlier])):
            yield f"{later.id} started before {earlier.id} had ended"


@check
def a_dead_job_is_followed_up_once(evidence):
    mourners = Counter(job.args["dead"] for job in evidence.of_task("mourn"))
    for job in evidence.of_task("doomed") + evidence.of_task("killing"):
        if mourners[job.id] != (job.state == "dead"):
            yield f"{job.id} is {job.state}, and was followed up {mourners[job.id]} times"


@check
def the_counts_are_true(evidence):
    found = Counter(job.state for job in evidence.jobs.values())
    for state, count in evidence.counts.items():
        if count != found[state]:
            yield f"{count} jobs are counted as {state}, and {found[state]} are"
