"""`Pool`. It gives calls to a `scheduler`, which starts them on `workers`: threads, an event loop or `processes`."""
