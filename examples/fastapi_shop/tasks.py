import asyncio

from models import DATABASE_URL, Order, Session, engine
from treadle import App, current_job

jobs = App(DATABASE_URL)
jobs.on_shutdown(engine.dispose)


@jobs.task(timeout=60)
async def pack(reference: str) -> None:
    async with Session() as session:
        order = await session.get_one(Order, reference)
        while order.packed < order.quantity:  # A second attempt goes on where the first one stopped.
            await asyncio.sleep(0.1)  # The warehouse at work.
            order.packed += 1
            await session.commit()
            current_job().progress(order.packed, order.quantity)
