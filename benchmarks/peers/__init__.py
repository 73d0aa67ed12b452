"""Treadle, its peers and a floor, side by side.

Each contestant is a module that connects to `URL` and has a task that calls `stopwatch.started(n)`. It defines

- `WORKERS`, the commands to start, and `BACKLOG`, enough jobs to keep them busy for some seconds;
- `connect()`, which creates the schema and returns `enqueue(n)` and, if there is a bulk call, `enqueue_many(numbers)`.
  All three may be coroutine functions.
"""
