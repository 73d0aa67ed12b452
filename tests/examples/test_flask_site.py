import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.waiting import until

# gunicorn's master has used the store, and its children inherit that.
BEFORE_THE_FORK = """
    def when_ready(server):
        from newsletter.tasks import welcome
        welcome.enqueue("the master")
"""


@pytest.mark.slow
def test_preloaded_processes_enqueue_and_tasks_run_in_the_apps_context(project, place, app, copy_example, serve):
    copy_example("flask_site")
    project.write("gunicorn.conf.py", BEFORE_THE_FORK)
    project.env |= {"FLASK_JOBS_URL": project.env.pop("TREADLE_URL"), "FLASK_TITLE": "The Daily"}
    project.worker("newsletter:create_jobs")
    flags = ["--preload", "--workers", "2", "--threads", "2", "--bind", "127.0.0.1:0", "--no-control-socket"]
    site = serve(sys.executable, "-m", "gunicorn", *flags, "newsletter:create_app()")

    with ThreadPoolExecutor(4) as threads:
        answers = [*threads.map(lambda n: site.post("/subscribers", data={"name": f"<{n}>"}).json(), range(12))]
    until(lambda: app.admin.stats().counts["completed"] == 13)

    assert all(site.get(answer["status"]).json() == {"state": "completed"} for answer in answers)
    assert sorted(letter.read_text() for letter in (project.folder / "outbox").iterdir()) == sorted(
        f"<p>Hello {name}, and welcome to The Daily.</p>"
        for name in ["the master", *(f"&lt;{n}&gt;" for n in range(12))]
    )
    assert site.get("/welcomes/nonsense").status_code == 404
