import time

from treadle import App

app = App()


@app.task
def stamp(n: int) -> float:
    return time.monotonic()
