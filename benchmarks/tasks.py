import asyncio
import time

from treadle import App

NAP = 0.05

app = App()


@app.task
def stamp(n: int) -> float:
    return time.monotonic()


@app.task
async def nap() -> float:
    began = time.monotonic()
    await asyncio.sleep(NAP)
    return began


@app.task
def spin() -> list[float]:
    began = time.monotonic()
    sum(n * n for n in range(500_000))
    return [began, time.monotonic()]


@app.task
async def astamp(n: int) -> float:
    return time.monotonic()
