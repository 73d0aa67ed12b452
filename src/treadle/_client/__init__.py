"""An app's side of its store: the connection, group commit, callers' transactions and waiting for jobs to end."""
