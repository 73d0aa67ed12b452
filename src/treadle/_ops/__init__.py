"""Each operation on a store, written once. Python, the command line, the servers and Django all come through here.

An operation on stored jobs takes the app's `Client` and the `Caller` who asks, and shows or changes only what that
caller may. Python and the command line ask as `ADMIN`. Every operation blocks, unless it is an `async def`.
"""
