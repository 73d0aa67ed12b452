"""The worker: a supervisor that talks to the store, and children that run the tasks.

In the supervisor: `supervisor`, `ledger`, `lookahead`, `upkeep`, `crew`, `child`, `hosts`, `health`.
In a child: `runner`, `lanes`, `attempt`, `reporter`. Between them: `frames`.
"""
