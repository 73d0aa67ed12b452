"""Decisions that are the same on every store. Nothing here does I/O."""
