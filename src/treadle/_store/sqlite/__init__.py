"""The SQLite store: one file, shared by the processes of one host. Labels such as X6 cite `_store/protocol.py`.

The released tables have older names: `lanes` are waitlists, `look_at` is a recheck, `parked_on` says why a job is off
the ready lists, and `holdable` says whether it may be prefetched.
"""
