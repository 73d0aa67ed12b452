"""The worker: a supervisor that talks to the store, and children that run the tasks.

Towards the store, the `supervisor` has its `identity`, `contact`, `ledger`, `meter` and `upkeep`, and a `timekeeper`
that calls the `scheduler`. Towards the tasks it has a `crew`, which by `lookahead` and `dealing` gives each `flight` to
a `child` on one of the `hosts`. In a child: `runner`, `lanes`, `attempt`, `reporter`. Between the two: `frames`.

`embedded` is `app.worker()`, and `stepping` is the worker of `treadle.testing`.
"""
