"""`Pool`, and the threads, event loops and processes that run its calls."""
