"""An app's side of its store: the connection, and the threads that batch and wait on it."""
