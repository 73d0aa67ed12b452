"""Pools and pipelines, which need no store. Import them from `treadle`: the modules here are private.

Both hand `calls` to a `scheduler`, which runs them in `lanes`: on threads, on one of the `loops`, or in `processes`,
where `child` is the other end and `packing` and `wire` lie between. A `pipeline` is a list of `stages`, and a `run` of
it is cut into `segments` of `inline` stages by a `station` for each stage that has workers.
"""
