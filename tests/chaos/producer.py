"""A producer: `python -m tests.chaos.producer SEAT SEED BULK`. It enqueues the mixed load until it is killed.

Each turn follows from the seed. One that raised or was killed is taken again, by this process or by the next in its
seat. Half the turns have idempotency keys, and so must add nothing twice. The others get new labels each time.
"""

import asyncio
import itertools
import os
import random
import sys
import time
from contextlib import suppress
from pathlib import Path

from pydantic import SecretStr

from tests.chaos import durable_tasks, journal, tasks, transactions, workflow_load
from tests.chaos.journal import (
    Began,
    Cancelled,
    Deduplicated,
    Enqueued,
    GroupCancelled,
    Grouped,
    Hastened,
    Held,
    KeyChanged,
    Replaced,
    RolledBack,
)
from tests.chaos.sender import Sender
from tests.chaos.tasks import QUEUES, app
from treadle import StoreUnavailable
from treadle._ops.callers import Caller
from treadle._ops.errors import OverQuota
from treadle._ops.jobs.requests import find_task, prepare
from treadle._ops.jobs.submit import Submitter
from treadle._ops.keys import Keys

TENANTS = ("default", "acme", "globex", "initech")
BACKLOG, MAX_BACKLOG = 8, 8_000  # In bulks, and in jobs. Beyond either a producer waits, so the load fits any machine.
PAUSE = 0.1


class Turn:
    def __init__(self, seat, number, seed, bulk, sender):
        name, self._seat = f"{seat}.{number}", seat
        self._random, self._bulk, self._sender = random.Random(f"{seed} {name}"), bulk, sender
        self._keyed = self._random.random() < 0.5
        self._name = name if self._keyed else f"{name}-{os.urandom(4).hex()}"
        self._numbers = itertools.count()

    def take(self):
        self._send(self._quick() for _ in range(self._bulk))
        self._send(self._assorted())
        for job in self._send(self._durable()):
            self._sender.owe(job)
        self._sender.send_due()
        self._workflow()
        workflow_load.take_turn(self._random)
        self._send(self._lines())
        self._batches()
        self._replacements()
        self._duplicates()
        self._moves()
        self._expiry()
        self._solo_jobs()
        self._serve()
        self._pause(meanwhile=self._cancellation)
        if self._random.random() < 0.1:
            self._override()
        if self._random.random() < 0.1:
            self._send(self._job(tasks.rated, burst=self._name) for _ in range(4 * tasks.RATE))
        if self._random.random() < 0.02:
            self._send([self._job(tasks.crashing, always=self._random.random() < 0.2)])

    def _quick(self):
        pick = self._random.choice
        delay = self._random.uniform(0, 2) if self._random.random() < 0.05 else 0
        options = {"tenant": pick(TENANTS), "queue": pick(QUEUES), "priority": pick((-50, 0, 50)), "delay": delay}
        return self._job(tasks.quick, options, failing=pick((1, 2)) if self._random.random() < 0.05 else 0)

    def _assorted(self):
        pick = self._random.choice
        for _ in range(4):  # By name, a job comes without its limit's key.
            task = pick((tasks.limited, app.ref("limited")))
            yield self._job(task, {"queue": pick(QUEUES)}, account=pick(("busy", "busier")))
        # An account's jobs fall due together, one for each worker, so that all of them race for its places.
        for delay, queue in itertools.product((0.2, 0.4, 0.6), tasks.WORKERS):
            yield self._job(tasks.limited, {"queue": queue, "delay": delay}, account=f"{self._name} {delay}")
        for _ in range(6):
            yield self._job(tasks.slow, {"tenant": tasks.CAPPED_TENANT, "queue": pick(QUEUES)}, seconds=0.03)
        for task in (tasks.slow, tasks.awaiting):
            yield self._job(task, seconds=self._random.uniform(0.05, 0.5))
        yield self._job(tasks.postponing)
        yield self._job(tasks.doomed)
        yield self._job(tasks.aoverrunning)
        yield self._job(tasks.fleeting)
        yield self._job(tasks.reporting, {"meta": {"note": self._name}})
        yield self._job(tasks.confiding, secret=SecretStr(tasks.SECRET + self._name))

    def _durable(self):
        """Their steps take long enough for a fault to meet one under way."""
        pick = self._random.choice
        for _ in range(1 + min(self._bulk // 100, 12)):
            task, fate = pick((durable_tasks.durable, durable_tasks.adurable)), pick(("plain", "hopeless", "brittle"))
            arguments = {"seconds": self._random.uniform(0, 0.5), "failing": pick((0, 1, 2))}
            arguments |= {"fate": fate} if task is durable_tasks.durable else {}
            options = {"tenant": pick((*TENANTS, tasks.CAPPED_TENANT)), "queue": pick(QUEUES), "priority": 50}
            yield self._job(task, options, **arguments)

    def _workflow(self):
        group = f"{self._name} parts"
        parts = self._send(self._job(tasks.quick, {"group": group}, failing=failing) for failing in (0, 0, 1))
        journal.own().write(Grouped(group, [job.id for job in parts]))
        merged = self._send([self._job(tasks.awaiting, {"after": parts}, seconds=0.01)])
        self._send([self._job(tasks.quick, {"after": merged})])

    def _lines(self):
        """Priorities, delays and retries all work against the order. A turn that is taken again makes new lines."""
        pick, name = self._random.choice, os.urandom(4).hex()
        for place, line in itertools.product(range(4), "ab"):
            options = {"queue": pick(QUEUES), "priority": 10 * place, "delay": pick((0, 0, 0.1))}
            task = pick((tasks.ordered, tasks.ordered, app.ref("ordered")))
            yield self._job(task, options, line=f"{name} {line}", place=place, failing=pick((0, 0, 0, 1)))

    def _batches(self):
        pick, planned = self._random.choice, []
        for _ in range(3 * tasks.BATCH_SIZE):
            label, fate = f"{self._name}.{next(self._numbers)}", pick(("poison", "dead", *["completed"] * 18))
            task = pick((tasks.batched, tasks.batched, app.ref("batched")))
            task = task.using(tenant=pick(TENANTS[:2]), idempotency_key=label if self._keyed else None)
            planned.append((task.prepare({"label": label, "kind": pick("aab"), "fate": fate}), label, {}))
        self._send(planned)

    def _replacements(self):
        """Each job is due at once or nearly, so the requests race its start. A negative version is rolled back."""
        key = os.urandom(4).hex()
        for version in range(1, 5):
            task = tasks.debounced.using(replace_key=key, delay=self._random.choice((0, 0, 0.01)))
            journal.own().write(Replaced(task.enqueue(key, version).id, key, version))
            if version % 2 == 0 and transactions.are_possible(app.settings.url):
                with transactions.transaction(app.settings.url) as connection:
                    task.using(connection=connection).enqueue(key, -version)
                    journal.own().write(RolledBack())

    def _duplicates(self):
        """With a delay the requests find their job waiting, and without one they race its start."""
        key, delay = os.urandom(4).hex(), self._random.choice((0, 0.5))
        for _ in range(3):
            asked_at, job = time.time(), tasks.single.using(delay=delay).enqueue(key)
            journal.own().write(Deduplicated(job.id, key, asked_at + delay, asked_at, time.time()))

    def _moves(self):
        """One job is put off by its replace key, one is kept from that by `max_delay`, and a delayed one is run now."""
        key = os.urandom(4).hex()
        for version, delay in enumerate((0.1, 0.6), 1):
            due, job = time.time() + delay, tasks.debounced.using(replace_key=key, delay=delay).enqueue(key, version)
            journal.own().write(Replaced(job.id, key, version), Held(job.id, due))
        bounded = tasks.debounced.using(replace_key=f"{key} bounded", delay=0.5, max_delay=0.5)
        first, answered_at = bounded.enqueue(key, 1), time.time()
        if bounded.enqueue(key, 2) == first:
            journal.own().write(Replaced(first.id, key, 2), Hastened(first.id, answered_at + 0.5))
        if (job := tasks.quick.using(delay=2).enqueue(key)).retry():
            journal.own().write(Hastened(job.id, time.time()))

    def _expiry(self):
        """Some expire while they wait for their upstream job, some race their start, and some have time."""
        upstream = self._send([self._job(tasks.awaiting, seconds=0.2)])
        options = ({"after": upstream, "expires": seconds} for seconds in (0.1, self._random.uniform(0.2, 2), 60))
        self._send(self._job(tasks.expiring, each) for each in options)

    def _solo_jobs(self):
        """They go to one worker, where the quick ones queue up in its solo children. Each such child costs a start."""
        pick = self._random.choice
        options = {"queue": pick(tasks.WORKERS[:2])}
        many = min(self._bulk // 50, 20)
        planned = [self._job(tasks.isolated, options, failing=pick((0, 0, 0, 1))) for _ in range(many)]
        if self._random.random() < 0.1:
            planned.insert(1, self._job(pick((tasks.overrunning, tasks.tidying)), options))
        self._send(planned)

    def _serve(self):
        """Do what the servers ask of a store: keep an API key, and take a job within its tenant's quota."""
        keys = Keys(app._client)
        journal.own().write(KeyChanged(key := keys.create(tasks.METERED_TENANT), True))
        if self._random.random() < 0.5:
            journal.own().write(KeyChanged(key, None))
            keys.revoke(key)
            journal.own().write(KeyChanged(key, False))
        label, caller = os.urandom(8).hex(), Caller(tasks.METERED_TENANT)
        job = prepare(app._client, caller, find_task(app._client, caller, "quick"), label, {})
        with suppress(OverQuota):
            [receipt] = asyncio.run(Submitter(app._client).submit(caller, [job]))
            journal.own().write(Enqueued(receipt.job.info.id, label, 0, []))

    def _pause(self, meanwhile):
        queue = tasks.PAUSED[self._seat]
        app.admin.pause(queue)
        job = tasks.quick.using(queue=queue, priority=100).enqueue(os.urandom(8).hex())
        meanwhile()
        until = time.time()
        if app.admin.stats().queues[queue].paused:  # An earlier `resume` that raised may have taken effect since.
            journal.own().write(Held(job.id, until))
        app.admin.resume(queue)

    def _cancellation(self):
        """One job is cancelled by itself, and the others as a group."""
        group, seconds = f"{self._name} fickle", self._random.uniform(0, PAUSE)
        task = tasks.isolated if self._random.random() < 0.05 else tasks.slow
        options = {"queue": tasks.FICKLE, "group": group}
        jobs = self._send(self._job(each, options, seconds=seconds) for each in (task, tasks.slow, tasks.awaiting))
        journal.own().write(Grouped(group, [job.id for job in jobs]))
        time.sleep(PAUSE)
        if jobs[0].cancel():
            journal.own().write(Cancelled(jobs[0].id))
        app.group(group).cancel()
        journal.own().write(GroupCancelled(group, time.time()))

    def _override(self):
        account = f"{tasks.OVERRIDDEN} {self._name}"
        app.admin.set_limit("limited", value=account, concurrency=1)
        self._send(self._job(tasks.limited, {"queue": queue}, account=account) for queue in tasks.WORKERS)

    def _job(self, task, options=None, **arguments):
        label, options = f"{self._name}.{next(self._numbers)}", options or {}
        prepared = task.using(**options, idempotency_key=label if self._keyed else None).prepare(
            label=label, **arguments
        )
        return prepared, label, options

    def _send(self, planned):
        planned, asked_at = list(planned), time.time()
        jobs = app.enqueue_many(prepared for prepared, _, _ in planned)
        records = []
        for job, (_, label, options) in zip(jobs, planned, strict=True):
            # With a key, the job may be that of an earlier try, and its delay counts from then.
            due = 0 if self._keyed else asked_at + options.get("delay", 0)
            records.append(Enqueued(job.id, label, due, [each.id for each in options.get("after", ())]))
        journal.own().write(*records)
        return jobs


def produce(seat, seed, bulk):
    turn = max((record.turn for record in journal.read(Path.cwd(), f"{seat}-*") if type(record) is Began), default=0)
    sender = Sender(app, journal.own())
    while True:
        journal.own().write(Began(turn))
        with suppress(StoreUnavailable):
            sender.send_due()
            if app.admin.stats().counts["pending"] < min(BACKLOG * bulk, MAX_BACKLOG):
                Turn(seat, turn, seed, bulk, sender).take()
                turn += 1
                continue
        time.sleep(PAUSE)


if __name__ == "__main__":
    produce(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
