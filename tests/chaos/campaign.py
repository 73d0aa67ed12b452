"""One round: a new store, faults under load, a drain in which everything must finish, and the evidence."""

import signal
import time
from contextlib import suppress

from tests.chaos import journal, tasks
from tests.chaos.checks import OUTAGE_GRACE
from tests.chaos.driver import GAP, Driver
from tests.chaos.evidence import FINAL, Evidence
from tests.chaos.verdict import judge
from tests.support.waiting import PATIENCE, until
from treadle import StoreUnavailable
from treadle._client.connection import store_of


def run_round(scene, *, seed, faults, jobs, bulk, calm=0, gap=GAP, patience=PATIENCE):
    """Spread so many faults over at least so many jobs. Return the verdict.

    The first `calm` jobs meet no fault, and are not among `jobs`. Workers race hardest while all of them are up.
    """
    with scene:
        scene.set_up(seed, bulk)
        with Driver(scene, seed, gap) as driver:
            while (inflicted := driver.inflicted.total()) < faults:
                _await_jobs(scene, driver, calm + jobs * inflicted / faults)
                driver.strike()
                if inflicted < faults // 2 <= driver.inflicted.total():
                    scene.operator.back_up()
        _await_jobs(scene, driver, calm + jobs)
        _await_front_ends(scene, driver)
        scene.operator.finish()
        for producer in scene.producers:
            producer.tend()
            producer.close()
        scene.end_schedules()
        for queue in tasks.PAUSED.values():
            scene.app.admin.resume(queue)
        scene.operator.see_durable_jobs_through(_signalled(scene.folder))
        _drain(scene, patience + (OUTAGE_GRACE if scene.server else 0))
        for worker in scene.workers:
            worker.tend()
            worker.end(signal.SIGKILL)
            worker.process.wait()
        return judge(Evidence(scene.folder, scene.app), driver.inflicted, driver.beside)


def _signalled(folder):
    return {(record.job, record.value) for record in journal.read(folder, "p*") if type(record) is journal.Signalled}


def _await_jobs(scene, driver, count):
    def are_stored():
        with suppress(StoreUnavailable):
            if scene.app.admin.stats().total >= count:
                return True
        driver.rest(0.1)

    until(are_stored, f"{count:,.0f} jobs to be enqueued", timeout=10 * PATIENCE)


def _await_front_ends(scene, driver):
    """They are slow to start, so a short round could be over before their first turn."""

    def have_had_a_turn():
        driver.rest(0)
        return any(type(each) is journal.CanvasSent for each in journal.read(scene.folder, f"{tasks.FRONT_ENDS}-*"))

    until(have_had_a_turn, "a turn of the front ends", timeout=4 * PATIENCE)


def _drain(scene, patience):
    """Wait until every job is final and no claim is left, or until nothing has moved for `patience`."""
    counts, give_up_at = None, None

    def is_over():
        nonlocal counts, give_up_at
        for worker in scene.workers:
            worker.tend()
        stats = scene.app.admin.stats()
        if stats.counts != counts:
            counts, give_up_at = stats.counts, time.monotonic() + patience
        all_final = sum(counts[state] for state in FINAL) == stats.total
        return (all_final and not store_of(scene.app._client).claims()) or time.monotonic() > give_up_at

    until(is_over, "the jobs to end", timeout=20 * PATIENCE)
