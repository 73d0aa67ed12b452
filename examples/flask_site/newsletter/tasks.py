from pathlib import Path

from flask import current_app, render_template_string

from treadle import App, current_job

jobs = App()

WELCOME = "<p>Hello {{ name }}, and welcome to {{ config.TITLE }}.</p>"


@jobs.task(retry_on=OSError, backoff=60)
def welcome(name: str) -> None:
    # In place of a mail server. The job names the file, so a second attempt makes no second letter.
    letter = Path(current_app.config["OUTBOX"], f"{current_job().id}.html")
    letter.write_text(render_template_string(WELCOME, name=name), encoding="utf-8")
