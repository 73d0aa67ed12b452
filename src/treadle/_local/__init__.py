"""Pools and pipelines, which need no store. Import them from `treadle`: the modules here are private."""
