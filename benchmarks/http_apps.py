"""The two servers that are compared: ours, and a FastAPI route that takes the same body and stores nothing."""

from datetime import datetime
from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel

from treadle import App

app = App()
bare = FastAPI()


@app.task(name="echo", public=True)
def echo(message: str) -> str:
    return message


class Body(BaseModel):
    job_type: str
    payload: Any = None
    max_retries: int | None = None
    priority: int | str | None = None
    idempotency_key: str | None = None
    queue: str | None = None
    delay: float | None = None
    run_at: datetime | None = None


@bare.post("/api/jobs", status_code=201)
async def submit(body: Body):
    return {"job_type": body.job_type}
