import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException
from fastapi.sse import EventSourceResponse
from pydantic import BaseModel, Field
from sqlalchemy.exc import IntegrityError

from models import Base, Order, Session, engine
from tasks import jobs, pack
from treadle import Job, JobNotFound
from treadle.server import asgi_app


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)
    yield
    await engine.dispose()


app = FastAPI(lifespan=lifespan)
app.mount("/queue", asgi_app(jobs))


class NewOrder(BaseModel):
    reference: str = Field(pattern=r"^[\w-]{1,40}$")
    quantity: int = Field(ge=1, le=100)


@app.post("/orders", status_code=201)
async def place_order(new: NewOrder) -> dict[str, str]:
    try:
        async with Session.begin() as session:  # The job and the order commit together, or neither does.
            job = await pack.using(connection=session).aenqueue(new.reference)
            session.add(Order(reference=new.reference, quantity=new.quantity, job_id=job.id))
    except IntegrityError:
        raise HTTPException(409, "An order has this reference already.") from None
    return {"progress": f"/orders/{new.reference}/progress"}


async def job_of(reference: str) -> Job:
    async with Session() as session:
        order = await session.get(Order, reference)
    if order is None:
        raise HTTPException(404, "There is no such order.")
    try:
        return await jobs.ajob(order.job_id)
    except JobNotFound:
        raise HTTPException(410, "This order's job is no longer kept.") from None


@app.get("/orders/{reference}/progress", response_class=EventSourceResponse)
async def follow(job: Annotated[Job, Depends(job_of)]) -> AsyncIterator[dict]:
    while True:
        info = await job.ainfo()
        yield {"state": info.state, "packed": info.progress.done if info.progress else 0}
        if info.finished_at:
            return
        await asyncio.sleep(0.2)
