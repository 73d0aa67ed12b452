"""Each check must object to evidence that has been doctored in its way. `make chaos` does the same with real bugs."""

import time
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

import pytest

from tests.chaos import checks, tasks
from tests.chaos.evidence import Evidence
from tests.chaos.journal import Batched, Ended, Enqueued, Exited, LogStalled, Outage, Replaced, Started
from treadle import Attempt

pytestmark = pytest.mark.stores("sqlite")
NOW = float(int(time.time()))
moment = partial(datetime.fromtimestamp, tz=UTC)


class Forgery(Evidence):
    """Starts with no jobs, and with a worker `w` that never misses a renewal."""

    def __init__(self, folder, app):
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

    def jobs_alike(self, count, **fields):
        for number in range(count):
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

    def kill_six_workers(self):
        self.job("killer", [self.lose(number) for number in range(1, 7)], task="killing", state="dead")
        self.job("mourner", task="mourn", args={"dead": "killer"})
        self.doomed["w.1"] = NOW
        for number in range(1, 7):
            self.run("killer", number)


FORGERIES = {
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
    "a_tick_makes_one_job": lambda e: e.jobs_alike(2, task="tick"),
    "a_dead_job_is_followed_up_once": lambda e: e.job("b", task="doomed", state="dead"),
    "the_counts_are_true": lambda e: e.counts.update(retry=1),
}


@pytest.mark.parametrize("name", [each.__name__ for each in checks.CHECKS])
def test_a_check_objects_to_its_breach(name, app, tmp_path):
    evidence = Forgery(tmp_path, app)
    evidence.job("a")
    assert checks.breaches(evidence) == {}
    FORGERIES[name](evidence)
    assert list(checks.breaches(evidence)) == [name]
