import json
import sys
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.waiting import PATIENCE, until

pytestmark = [pytest.mark.slow, pytest.mark.stores("sqlite")]

SLOW = ["/slow/1", "/slow/2", "/slow/3"]
LINKS = {
    "/": [*SLOW, "/#top", " busy ", "/moved", "/missing", "mailto:ada@example.com", "http://[broken"],
    "/busy": ["/"],
    "/new": ["/deep"],
    "/deep": ["/too-deep"],
}


class Site(ThreadingHTTPServer):
    """Its slow pages answer once it is `released`."""

    def __init__(self, host):
        super().__init__((host, 0), Page)
        self.url = f"http://{host}:{self.server_port}"
        self.asked, self.released = [], threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.05]).start()

    def __exit__(self, *error):
        self.released.set()
        self.shutdown()
        self.server_close()


class Page(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        if self.path in SLOW:
            self.server.released.wait(PATIENCE)
        is_refused = self.path == "/busy" and self.server.asked.count("/busy") == 1
        self.send_response(429 if is_refused else {"/moved": 301, "/missing": 404}.get(self.path, 200))
        for header in {"Content-Type": "text/html", "Location": "/new", "Retry-After": "0"}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write("".join(f'<a href="{link}">' for link in LINKS.get(self.path, [])).encode())


def test_each_host_has_its_own_limit_and_the_report_has_every_page(project, app, copy_example):
    copy_example("crawler")
    project.env["no_proxy"] = "*"
    with Site("127.0.0.1") as one, Site("127.0.0.2") as other:
        project.worker("crawler.py")
        crawl = project.start(sys.executable, "crawler.py", f"{one.url}/", f"{other.url}/")

        def held():
            return {job.args["host"] for job in app.admin.jobs(state="pending") if "host=" in (job.wait_reason or "")}

        def waiting():
            return [sum(path in SLOW for path in site.asked) for site in (one, other)]

        until(lambda: waiting() == [2, 2] and len(held()) == 2)
        one.released.set()
        until(lambda: waiting() == [3, 2])
        other.released.set()
        assert crawl.wait() == 0

    paths = [*LINKS, *SLOW, "/moved", "/missing"]
    report = json.loads((project.folder / "report.json").read_text())
    assert report.keys() == {site.url + path for site in (one, other) for path in paths}
    assert (report[f"{one.url}/missing"], report[f"{one.url}/moved"]) == ("GiveUp: status 404", [f"{one.url}/new"])
    assert Counter(one.asked) == Counter(other.asked) == Counter([*paths, "/busy"])
