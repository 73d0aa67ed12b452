"""Several real workers of the sample app. None of them polls, so a lost wake-up shows as a job that never starts."""

import importlib.util
import shutil
from collections import namedtuple
from itertools import accumulate
from pathlib import Path

from tests.worker.rig import Rig

HOUR = 3600.0
LONG_LEASE = 1_000 * HOUR  # It outlasts every move of the store's clock.
SAMPLE = Path(__file__).with_name("sample.py")

Event = namedtuple("Event", "kind label worker_pid at")


class Fleet(Rig):
    def __init__(self, project, app, place):
        super().__init__(project, app, place)
        shutil.copy(SAMPLE, project.folder)
        spec = importlib.util.spec_from_file_location("sample", SAMPLE)
        self.tasks = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(self.tasks)
        self.tasks.app.configure(place.url, namespace=place.namespace)

    def workers(self, count, *flags, lease=LONG_LEASE, **options):
        workers = [self.launch("--processes", 1, *flags, lease=lease, **options) for _ in range(count)]
        for worker in workers:
            worker.wait_for("serves the store")
        return workers

    def add(self, count, task, *args, **arguments):
        return self.tasks.app.enqueue_many(task.prepare(*args, **arguments) for _ in range(count))

    def events(self, kind=None, label=None):
        """Oldest first."""
        lines = (self.project.folder / "events").read_text().split("\n")[:-1]
        events = (Event(what, text, int(pid), float(at)) for what, text, pid, at in (x.split("\t") for x in lines))
        wanted = (event for event in events if kind in (None, event.kind) and label in (None, event.label))
        return sorted(wanted, key=lambda event: event.at)

    def peak(self, label):
        """The most jobs that ran at once, by their own clocks."""
        return max(accumulate(1 if event.kind == "start" else -1 for event in self.events(label=label)))

    def pass_by(self):
        """Wait until a job without a limit has overtaken all the jobs on waitlists."""
        self.tasks.free.using(priority=-100).enqueue("passer-by").result(timeout=30)
