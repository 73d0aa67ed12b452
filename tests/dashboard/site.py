"""A store of its own with the shop's tasks, and real servers and workers on it."""

import shutil
from pathlib import Path

from tests.support.place import Place
from tests.support.project import Project
from tests.support.servers import Server
from tests.support.waiting import until
from treadle import App
from treadle._ops.keys import Keys


class Site(Project):
    def __init__(self, folder, place=None):
        place = place or Place("sqlite", f"sqlite:///{folder / 'jobs.db'}")
        super().__init__(folder, place)
        shutil.copy(Path(__file__).with_name("shop.py"), folder)
        self.app = App(place.url, namespace=place.namespace)
        self.admin, self.keys = self.app.admin, Keys(self.app._client)
        self.key = self.keys.create(None)

    def serve(self, *flags, port=0):
        self.server = Server(self, "serve", "shop", "--port", str(port), *flags)
        self.url = f"{self.server.url}/"

    def work(self, *flags):
        before = len(self.admin.workers())
        worker = self.worker("shop", "--processes", "1", *flags)
        until(lambda: len(self.admin.workers()) > before, "the worker to start")
        return worker

    def task(self, name, **options):
        return self.app.ref(f"shop.{name}").using(**options)

    def close(self):
        super().close()
        self.app.close()


def reach(state, *jobs):
    until(lambda: all(job.info().state == state for job in jobs), f"the jobs to be {state}")
