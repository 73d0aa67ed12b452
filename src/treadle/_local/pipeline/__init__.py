"""`Pipeline`. A `run` chains its `stages` as `inline` generators, and gives each `concurrent_stage` a scheduler."""
