"""Each check must object to evidence that has been doctored in its way. `make chaos` does the same with real bugs."""

import time
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from itertools import count

import pytest

from tests.chaos import checks, tasks, transactions
from tests.chaos.durable_tasks import TIMED_OUT
from tests.chaos.evidence import Evidence
from tests.chaos.front_end_checks import BODY, PARTS
from tests.chaos.journal import (
    Answered,
    Asked,
    BackedUp,
    Batched,
    Deduplicated,
    Ended,
    Enqueued,
    Exited,
    Finished,
    GroupCancelled,
    Hastened,
    Held,
    LogStalled,
    Outage,
    Replaced,
    Signalled,
    Started,
    TryEnded,
    TryStarted,
)
from tests.chaos.story import Story
from treadle import Attempt, StepInfo

pytestmark = pytest.mark.stores("sqlite")
NOW = float(int(time.time()))
moment = partial(datetime.fromtimestamp, tz=UTC)


class Forgery(Evidence):
    """Starts with no jobs, and with a worker `w` that never misses a renewal."""

    def __init__(self, folder, app):
        transactions.create_orders(app.settings.url)
        super().__init__(folder, app)
        self._blank = app.ref("quick").enqueue().info()
        self.renewals["w"] = [NOW + half / 2 for half in range(-2, 40)]

    def run(self, job, attempt=1, at=NOW):
        start = Started(f"w.1.{len(self.starts)}", job, attempt, "w", "w.1", at)
        self.starts[start.run], self.ends[start.run] = start, Ended(start.run, "completed", at + 0.1)
        self.runs[job].append(start)
        return start.run

    def job(self, id, earlier=(), **fields):
        """A job that was enqueued, ran and completed, but for `fields`."""
        number = len(earlier) + 1
        last = Attempt(number, "w", moment(NOW), moment(NOW + 1), "completed", None, None, "")
        done = {"args": {"label": id}, "state": "completed", "result": f"{self.run(id, number)} noon"}
        times = {"created_at": moment(NOW), "finished_at": moment(NOW + 1), "attempts": (*earlier, last)}
        self.jobs[id] = job = replace(self._blank, id=id, **done | times | fields)
        self.counts[job.state] += 1

    def reports(self, id, task, said, earlier=(), **args):
        """A completed job whose result has this after the name of its run."""
        self.job(id, earlier, task=task, args={"label": id, **args})
        self.jobs[id] = replace(self.jobs[id], result=self.jobs[id].result.replace("noon", said))

    def keep_a_step(self):
        run = self.run("b")
        self.ends[run].outcome = "failed"
        self.reports("b", "restarting", "1", [Attempt(1, "w", moment(NOW), moment(NOW), "failed", run, None, "")])

    def miss_a_committed_signal(self):
        self.job("order", task="confirming")
        self.orders.add("order")
        self.committed["order"] = NOW
        self.reports("b", "hearing", TIMED_OUT, order="order")

    def jobs_alike(self, many, **fields):
        for number in range(many):
            self.job(f"like-{number}", **fields)

    def lose(self, number, after=1):
        """An attempt that was rescued from a worker which was last seen at its start."""
        self.worker_names["lost"], self.renewals["lost"] = "lost", [NOW]
        error = "worker lost stopped renewing its lease"
        return Attempt(number, "lost", moment(NOW), moment(NOW + after), "interrupted", error, None, "")

    def rescue_late(self):
        self.doomed["lost"] = NOW
        self.job("rescued", [self.lose(1, after=tasks.LEASE + 2.1)])

    def rescue_after_a_restart(self):
        self.outages.append(Outage(None, NOW + 1, NOW + 2))
        self.job("rescued", [self.lose(1, after=29)])

    def stall_log(self):
        self.renewals["stalled"] = [NOW]
        self.stalled_logs.append(LogStalled("stalled", NOW + 0.1, NOW + 5))

    def lose_a_replacement(self):
        self.job("b", task="debounced", args={"version": 1})
        self.jobs["b"] = replace(self.jobs["b"], result=self.jobs["b"].result.replace("noon", "1"))
        self.replaced.append(Replaced("b", "key", 2))

    def swap_a_result(self):
        self.job("b", task="batched", args={"item": {"label": "b", "kind": "x"}}, result="another's")
        self.batches.append(Batched(["b"], "default", NOW))

    def group(self, job, counted=1):
        self.groups["group"], self.group_counts["group"] = [job], {"completed": counted}

    def start_after_expiry(self):
        self.job("b", task="expiring", expires_at=moment(NOW))
        self.runs["b"][0].at += 0.1
        self.enqueued.append(Enqueued("b", "b", 0, after=["a"]))

    def overfill_a_tenant(self):
        for id in "bcd":
            self.job(id, tenant=tasks.BOUNDED_TENANT)
            self.enqueued.append(Enqueued(id, id, NOW, [], at=NOW - 1))

    def canvas(self, extra=(), before=BODY):
        for number, place in enumerate(["first", *PARTS, "body", "last", *extra]):
            self.job(f"link-{number}", task="link", args={"canvas": "c", "place": place, "before": before})

    def back_up(self, after, **states):
        self.backups.append((BackedUp("file", NOW + after, NOW + after), states))

    def kill_six_workers(self):
        self.job("killer", [self.lose(number) for number in range(1, 7)], task="killing", state="dead")
        self.job("mourner", task="mourn", args={"dead": "killer"})
        self.doomed["w.1"] = NOW
        for number in range(1, 7):
            self.run("killer", number)


class DurableForgery:
    """A durable job `d`, which has completed in its third attempt. Each call of a method happens after the last.

    The first attempt lost its worker, and the second was suspended. Each starts when it is first named.
    """

    def __init__(self, evidence, **fields):
        self._evidence, self._runs, self._clock = evidence, {}, (NOW + tick / 100 for tick in count())
        suspended = Attempt(2, "w", moment(NOW), moment(NOW + 1), "suspended", None, None, "")
        evidence.job("d", [evidence.lose(1), suspended], task="durable", **fields)
        evidence.job("child", parent_id="d")
        evidence.doomed["w.1"] = NOW
        self._last = evidence.runs["d"].pop()
        self._story = evidence.stories["d"] = Story(evidence.jobs["d"], evidence.runs["d"])
        self._story.add(Answered(self._last.run, "child", "enqueue", "child", NOW + 1))

    def start(self, attempt):
        if attempt == 3 and 3 not in self._runs:
            self._last.at, self._runs[3] = next(self._clock), self._last.run
            self._story.runs.append(self._last)
        elif attempt not in self._runs:
            run = self._runs[attempt] = self._evidence.run("d", attempt, next(self._clock))
            self._evidence.ends[run].outcome = "unwound"
        return self._runs[attempt]

    def tries(self, attempt, call):
        run = self.start(attempt)
        self._story.add(TryStarted(name := f"{run}/{len(self._story.tries)}", run, call, next(self._clock)))
        self._story.add(TryEnded(name, run, next(self._clock)))
        return name

    def is_told(self, attempt, kind, call, value):
        run = self.start(attempt)
        if kind == "signal":
            self._story.add(Asked(run, call, next(self._clock)))
        self._story.add(Answered(run, kind, call, value, next(self._clock)))

    def records(self, attempt, value, kind="step"):
        job, times = self._story.job, (moment(NOW), moment(NOW), None)
        record = StepInfo(len(job.steps), kind, "name", None, "completed", attempt, 0, *times, None, value, None, None)
        self._story.job = replace(job, steps=(*job.steps, record))

    def steps(self, attempt, call):
        self.records(attempt, name := self.tries(attempt, call))
        self.is_told(attempt, "step", call, name)
        return name

    def receives(self, attempt, call, value):
        """The step that follows shows that the receipt was recorded."""
        self.is_told(attempt, "signal", call, value)
        self.steps(attempt, f"after {call} in {attempt}")

    def is_sent(self, value):
        self._story.add(Signalled("d", value, next(self._clock)))


def durable(events, **fields):
    def forge(evidence):
        events(job := DurableForgery(evidence, **fields))
        job.start(3)

    return forge


def _record_late(job):
    """A paused supervisor delivers a record when the next attempt has already looked for it."""
    first = job.tries(1, "x")
    job.tries(2, "x")
    job.records(1, first)


def _receive_late(job):
    job.start(1)
    job.start(2)
    job.is_told(1, "signal", "x", "note-1")
    job.records(1, "note-1", kind="signal")


def _return_from_a_suspended_run(evidence):
    durable(lambda d: setattr(evidence.ends[d.start(2)], "outcome", "completed"))(evidence)


FORGERIES = {
    "no_acknowledged_step_runs_again": durable(lambda d: (d.steps(1, "x"), d.tries(2, "x"))),
    "every_replay_gets_the_recorded_value": durable(lambda d: (d.steps(1, "x"), d.is_told(2, "step", "x", "other"))),
    "every_signal_is_received_once": durable(lambda d: [d.receives(2, call, "note-1") for call in "xy"]),
    "a_lost_claim_records_nothing": durable(lambda d: (d.start(1), d.start(2), d.steps(1, "x"))),
    "no_sleep_ends_early": durable(
        lambda d: (d.records(2, None, kind="sleep"), d.is_told(2, "signal", "timed note", TIMED_OUT))
    ),
    "a_child_is_enqueued_once": durable(lambda d: d.is_told(2, "child", "enqueue", "another")),
    "no_job_is_lost": lambda e: e.enqueued.append(Enqueued("gone", "gone", 0, [])),
    "no_job_is_stored_twice": lambda e: e.job("b", args={"label": "a"}),
    "no_job_is_stuck": lambda e: e.job("b", state="running"),
    "every_outcome_is_that_of_a_run": lambda e: e.job("b", result="nobody"),
    "every_job_has_one_final_state": lambda e: e.cancelled.add("a"),
    "a_job_runs_again_only_for_a_reason": lambda e: e.run("a"),
    "a_dead_workers_jobs_are_rescued_in_time": Forgery.rescue_late,
    "a_restart_costs_no_worker_its_jobs": Forgery.rescue_after_a_restart,
    "a_stalled_log_stops_no_heartbeat": Forgery.stall_log,
    "a_job_takes_at_most_five_workers_down": Forgery.kill_six_workers,
    "no_worker_exits_by_itself": lambda e: e.exits.append(Exited("w", 1, "")),
    "only_its_own_failures_count_against_a_job": lambda e: e.job("b", failures=1),
    "no_concurrency_limit_is_exceeded": lambda e: e.jobs_alike(
        tasks.CONCURRENCY + 1, task="limited", args={"account": "x"}
    ),
    "no_tenants_limit_is_exceeded": lambda e: e.jobs_alike(tasks.CAP + 1, tenant=tasks.CAPPED_TENANT),
    "no_rate_is_exceeded": lambda e: e.jobs_alike(2 * tasks.RATE + 1, task="rated", args={"burst": "x"}),
    "no_job_starts_early": lambda e: (e.job("b"), e.enqueued.append(Enqueued("b", "b", 0, after=["a"]))),
    "no_job_starts_out_of_order": lambda e: [
        e.job(id, task="ordered", args={"line": "x", "place": place}) for place, id in enumerate("bc")
    ],
    "no_replacing_request_is_lost": Forgery.lose_a_replacement,
    "a_batch_has_one_group_and_each_job_its_own_outcome": Forgery.swap_a_result,
    "a_tick_makes_one_job": lambda e: e.jobs_alike(2, task="tick", args={"schedule": "tick"}),
    "a_dead_job_is_followed_up_once": lambda e: e.job("b", task="doomed", state="dead"),
    "the_counts_are_true": lambda e: e.counts.update(retry=1),
    "a_solo_job_has_its_process_to_itself": lambda e: e.job("b", task="isolated"),
    "no_timeout_comes_early": lambda e: e.job("b", task="aoverrunning"),
    "a_job_expires_at_its_time": lambda e: e.job("b", task="expiring", state="cancelled", expires_at=moment(NOW + 2)),
    "a_secret_reaches_its_task_and_nobody_else": lambda e: e.logs.update(w=f"{tasks.SECRET}p0.1"),
    "a_unique_job_is_shared_until_it_starts": lambda e: e.deduplicated.append(Deduplicated("a", "x", *[NOW + 1] * 3)),
    "a_job_obeys_a_pause_or_a_move": lambda e: e.held.append(Held("a", NOW + 1)),
    "a_group_is_counted_and_cancelled_whole": lambda e: e.group("a", counted=2),
    "a_job_keeps_its_meta_log_and_progress": lambda e: e.job("b", task="reporting"),
    "a_hook_is_told_only_what_was_stored": lambda e: e.finished.append(Finished("a", 1, "failed")),
    "a_schedule_without_overlap_has_one_job_at_a_time": lambda e: e.jobs_alike(2, task="lap"),
    "no_tenants_quota_is_exceeded": lambda e: e.jobs_alike(tasks.QUOTA + 1, tenant=tasks.METERED_TENANT),
    "an_api_key_works_until_it_is_revoked": lambda e: e.keys.update(key=True),
    "a_dependent_follows_its_upstream_job": lambda e: e.reports("b", "following", "", upstream="gone", lenient=False),
    "a_deleted_job_stays_deleted": lambda e: e.deleted.add("a"),
    "a_waiting_job_gets_its_childs_result": lambda e: e.job("b", task="waiting"),
    "a_jobs_signals_are_sent_once": lambda e: e.reports("b", "listening", "first first"),
    "a_fresh_retry_forgets_the_steps": Forgery.keep_a_step,
    "a_transaction_is_all_or_nothing": lambda e: e.orders.add("order"),
    "no_tenant_has_too_many_jobs_waiting": Forgery.overfill_a_tenant,
    "a_canvas_has_each_task_once": lambda e: e.canvases.add("lost"),
    "a_backup_has_what_came_before_it": lambda e: (e.enqueued.append(Enqueued("a", "a", 0, [], NOW)), e.back_up(2)),
}

MORE_FORGERIES = {
    "a cron line fires between minutes": (
        "a_tick_makes_one_job",
        lambda e: e.reports("b", "tick", "2030-01-01T09:00:30Z", schedule="cron"),
    ),
    "a chain forks": ("a_canvas_has_each_task_once", lambda e: e.canvas(extra=["last"])),
    "a chord's results are wrong": ("a_canvas_has_each_task_once", lambda e: e.canvas(before="body()")),
    "a backup crashes": ("a_backup_has_what_came_before_it", lambda e: e.logs.update({"backup.log": "Traceback"})),
    "a backup is ahead": ("a_backup_has_what_came_before_it", lambda e: e.back_up(0, a="completed")),
    "a backup from an old primary has an outcome of no run": (
        "a_backup_has_what_came_before_it",
        lambda e: (e.outages.append(Outage(None, NOW - 1, NOW)), e.back_up(0, a="completed")),
    ),
    "a backup is behind": ("a_backup_has_what_came_before_it", lambda e: e.back_up(60, a="pending")),
    "a revoked key works": (
        "an_api_key_works_until_it_is_revoked",
        lambda e: (e.keys.update(key=False), e.working_keys.add("key")),
    ),
    "a dependent sees the wrong state": (
        "a_dependent_follows_its_upstream_job",
        lambda e: e.reports("b", "following", "dead", upstream="a", lenient=True),
    ),
    "a job outlives a rollback": ("a_transaction_is_all_or_nothing", lambda e: e.job("b", task="confirming")),
    "a signal outlives a rollback": (
        "a_transaction_is_all_or_nothing",
        lambda e: e.reports("b", "hearing", "order", order="order"),
    ),
    "a commit is lost": ("a_transaction_is_all_or_nothing", lambda e: e.committed.update(order=NOW)),
    "a committed signal is missed": ("a_transaction_is_all_or_nothing", Forgery.miss_a_committed_signal),
    "an acknowledged step has no record": (
        "every_replay_gets_the_recorded_value",
        durable(lambda d: d.is_told(1, "step", "x", d.tries(1, "x"))),
    ),
    "a signal is lost": ("every_signal_is_received_once", durable(lambda d: d.is_sent("note-1"))),
    "a replay gets another signal": (
        "every_signal_is_received_once",
        durable(lambda d: (d.receives(1, "x", "note-1"), d.is_told(2, "signal", "x", "note-2"))),
    ),
    "a wait overlooks a signal": (
        "every_signal_is_received_once",
        durable(lambda d: (d.is_sent("note-1"), d.receives(2, "x", TIMED_OUT), d.receives(2, "y", "note-1"))),
    ),
    "a record comes late": ("a_lost_claim_records_nothing", durable(_record_late)),
    "a lost claim takes a signal": ("a_lost_claim_records_nothing", durable(_receive_late)),
    "a child is stored twice": (
        "a_child_is_enqueued_once",
        lambda e: (durable(lambda d: None)(e), e.job("twin", parent_id="d")),
    ),
    "a child's result is wrong": ("a_child_is_enqueued_once", durable(lambda d: d.is_told(2, "child", "result", "no"))),
    "a suspended job is stranded": ("no_job_is_stuck", durable(lambda d: None, state="blocked")),
    "a suspended attempt had returned": ("every_outcome_is_that_of_a_run", _return_from_a_suspended_run),
    "an override is ignored": (
        "no_concurrency_limit_is_exceeded",
        lambda e: e.jobs_alike(2, task="limited", args={"account": tasks.OVERRIDDEN}),
    ),
    "an expired job starts": ("a_job_expires_at_its_time", Forgery.start_after_expiry),
    "a secret is shown": (
        "a_secret_reaches_its_task_and_nobody_else",
        lambda e: e.job("b", task="confiding", args={"label": "p0.1.1", "secret": "plain"}),
    ),
    "a unique job waits twice": (
        "a_unique_job_is_shared_until_it_starts",
        lambda e: (e.job("b"), e.deduplicated.extend(Deduplicated(id, "x", NOW, NOW - 1, NOW - 1) for id in "ab")),
    ),
    "a delayed job is not run now": ("a_job_obeys_a_pause_or_a_move", lambda e: e.hastened.append(Hastened("a", 0))),
    "a group's cancel misses a job": (
        "a_group_is_counted_and_cancelled_whole",
        lambda e: (e.group("a"), e.cancelled_groups.append(GroupCancelled("group", NOW - 1))),
    ),
}
INNOCENT = {
    "a step that was cut off runs again": lambda d: (d.tries(1, "x"), d.is_told(3, "step", "x", d.steps(2, "x"))),
    "a lost claim runs a step in vain": lambda d: (d.start(1), d.steps(2, "x"), d.tries(1, "x")),
    "a confirmation comes late": lambda d: (
        d.records(1, name := d.tries(1, "x")),
        d.is_told(2, "step", "x", name),
        d.is_told(1, "step", "x", name),
    ),
    "a signal that was not recorded goes to another wait": lambda d: (
        d.is_sent("note-1"),
        d.is_told(1, "signal", "x", "note-1"),
        d.receives(2, "y", "note-1"),
    ),
    "a signal comes after a timeout": lambda d: (
        d.receives(2, "x", TIMED_OUT),
        d.is_sent("note-1"),
        d.receives(3, "y", "note-1"),
    ),
}


@pytest.fixture
def evidence(app, tmp_path):
    evidence = Forgery(tmp_path, app)
    evidence.job("a")
    assert checks.breaches(evidence) == {}
    return evidence


@pytest.mark.parametrize("name", [each.__name__ for each in checks.CHECKS])
def test_a_check_objects_to_its_breach(name, evidence):
    FORGERIES[name](evidence)
    assert list(checks.breaches(evidence)) == [name]


@pytest.mark.parametrize("breach", MORE_FORGERIES)
def test_each_other_way_to_breach_a_check_is_seen(breach, evidence):
    name, forge = MORE_FORGERIES[breach]
    forge(evidence)
    assert list(checks.breaches(evidence)) == [name]


@pytest.mark.parametrize("case", INNOCENT)
def test_no_check_objects_to_what_a_fault_may_do_to_a_durable_job(case, evidence):
    durable(INNOCENT[case])(evidence)
    assert checks.breaches(evidence) == {}


def test_a_backup_from_an_old_primary_may_have_an_outcome_that_the_failover_lost(evidence):
    evidence.outages.append(Outage(None, NOW, NOW + 1))
    evidence.back_up(0.5, a="completed")
    assert checks.breaches(evidence) == {}
