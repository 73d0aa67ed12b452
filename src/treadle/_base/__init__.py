"""The operating system, threads, logging and text. Nothing here knows what a job is."""
