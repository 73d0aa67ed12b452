"""A worker as processes: finding the app, logging, and the entry points of the supervisor and of its children."""
