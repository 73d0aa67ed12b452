from pathlib import Path

from flask import Flask, request, url_for

from newsletter.tasks import jobs, welcome
from treadle import App, InvalidJob, JobNotFound


def create_app(config: dict | None = None) -> Flask:
    app = Flask(__name__)
    app.config.update(TITLE="The Weekly", OUTBOX="outbox", JOBS_URL=None)
    app.config.from_prefixed_env()
    app.config.update(config or {})
    Path(app.config["OUTBOX"]).mkdir(exist_ok=True)

    jobs.configure(app.config["JOBS_URL"])
    jobs.around_attempt(lambda job: app.app_context())

    @app.post("/subscribers")
    def subscribe():
        job = welcome.enqueue(request.form["name"])
        return {"status": url_for("status", job_id=job.id)}, 202

    @app.get("/welcomes/<job_id>")
    def status(job_id: str):
        return {"state": jobs.job(job_id).info().state}

    app.register_error_handler(InvalidJob, lambda error: ({"error": "That name cannot be used."}, 400))
    app.register_error_handler(JobNotFound, lambda error: ({"error": "There is no such job."}, 404))
    return app


def create_jobs() -> App:
    """For `treadle worker` and `treadle serve`."""
    create_app()
    return jobs
