"""The journals beside what the store holds at the end."""

from collections import defaultdict
from contextlib import closing
from itertools import chain, pairwise

from tests.chaos import durable_tasks, journal, transactions
from tests.chaos.journal import (
    Answered,
    Asked,
    BackedUp,
    Batched,
    Cancelled,
    CanvasSent,
    Committed,
    Deduplicated,
    Deleted,
    Deleting,
    Doomed,
    Ended,
    Enqueued,
    Exited,
    Finished,
    Fleeted,
    GroupCancelled,
    Grouped,
    Hastened,
    Held,
    KeyChanged,
    LogStalled,
    Meddled,
    Outage,
    Renewed,
    Replaced,
    RolledBack,
    Signalled,
    Started,
    TryEnded,
    TryStarted,
)
from tests.chaos.story import Story
from tests.chaos.tasks import LEASE
from treadle import App
from treadle._client.connection import store_of
from treadle._ops.keys import Keys

FINAL = ("completed", "cancelled", "dead")
ROUNDING = 0.001
UNNAMED = ("batched", "fleeting", "link", "treadle.celery.chord")  # The runs of these tasks have no names.


class Evidence:
    def __init__(self, folder, app):
        records = defaultdict(list)
        for record in journal.read(folder):
            records[type(record)].append(record)
        self.enqueued, self.exits = records[Enqueued], records[Exited]
        self.outages, self.stalled_logs = records[Outage], records[LogStalled]
        self.replaced, self.batches = records[Replaced], records[Batched]
        self.deduplicated, self.held, self.hastened = records[Deduplicated], records[Held], records[Hastened]
        self.groups = {record.group: record.jobs for record in records[Grouped]}
        self.cancelled_groups = records[GroupCancelled]
        self.fleeted = {record.job for record in records[Fleeted]}
        self.deleting, self.deleted = ({record.job for record in records[kind]} for kind in (Deleting, Deleted))
        self.committed, self.rollbacks = {each.order: each.at for each in records[Committed]}, len(records[RolledBack])
        self.keys, self.finished = {record.key: record.works for record in records[KeyChanged]}, records[Finished]
        self.logs = {path.name: path.read_text(errors="replace") for path in folder.glob("*.log")}
        self.cancelled = {record.job for record in records[Cancelled]}
        self.meddled = {record.job for record in records[Meddled]}
        self.canvases = {record.canvas for record in records[CanvasSent]}
        self.backups = [(record, _states_in(folder / record.file)) for record in records[BackedUp]]
        self.starts = {start.run: start for start in records[Started]}
        self.ends = {end.run: end for end in records[Ended]}
        self.runs = grouped(records[Started], lambda start: start.job)
        self.doomed = {record.name: record.at for record in sorted(records[Doomed], key=lambda each: -each.at)}
        self.worker_names = {record.id: record.worker for record in records[Renewed]}
        self.renewals = defaultdict(list)
        for record in records[Renewed]:
            self.renewals[record.worker].append(record.at)

        self.jobs = {job.id: job for job in every_job(app)}
        self.counts = app.admin.stats().counts
        self.group_counts = {name: app.group(name).counts() for name in self.groups}
        self.has_server = not app._client.settings.url.startswith("sqlite")
        self.orders = transactions.orders(app.settings.url) if transactions.are_possible(app.settings.url) else set()
        self.working_keys = set(filter(Keys(app._client).holder, self.keys))
        self.claims = store_of(app._client).claims()

        durable = [app.job(job.id).info() for job in self.jobs.values() if job.task in durable_tasks.TASKS]
        self.stories = {job.id: Story(job, self.runs[job.id]) for job in durable}
        for record in chain(*(records[kind] for kind in (Asked, Answered, TryStarted, TryEnded, Signalled))):
            if story := self.stories.get(record.job if type(record) is Signalled else self.starts[record.run].job):
                story.add(record)

    def of_task(self, task):
        return [job for job in self.jobs.values() if job.task == task]

    def accepted(self, job):
        """Each attempt that the store shows as completed, failed or suspended, with the name of the run behind it."""
        for attempt in job.attempts:
            is_overruled = attempt.outcome == "completed" and job.id in self.meddled and attempt is not job.attempts[-1]
            if attempt.outcome == "suspended" or is_overruled:
                # These name no run. There is none if the attempt could not read its records, and so called no task.
                yield from [(attempt, start.run) for start in self.runs[job.id] if start.attempt == attempt.number][:1]
            elif attempt.outcome == "completed":
                yield attempt, str(job.result).split()[0]
            elif attempt.outcome == "failed":
                yield attempt, attempt.error.split()[-1]

    def spans(self, jobs):
        """The start and end of each accepted run. Its claim was live throughout, or it would have been refused."""
        runs = [run for job in jobs for _, run in self.accepted(job) if run in self.ends]
        return [(self.starts[run].at, self.ends[run].at) for run in runs]

    def may_have_lapsed(self, worker, since, until):
        """Whether the worker's lease was not seen to last through this time."""
        renewals = [*self.renewals[worker], float("inf")]
        gaps = [(float("-inf"), renewals[0]), *((last + LEASE, following) for last, following in pairwise(renewals))]
        return any(start < end and start <= until and end >= since for start, end in gaps)


def grouped(items, key):
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def _states_in(file):
    with closing(App(f"sqlite:///{file}")) as app, store_of(app._client).snapshot() as snapshot:
        return {job_id: state for page in snapshot.listing() for _, job_id, state in page}


def every_job(app):
    page = app.admin.jobs(limit=10_000)
    yield from page
    while page.next_cursor:
        yield from (page := app.admin.jobs(limit=10_000, cursor=page.next_cursor))
