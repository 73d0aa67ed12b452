"""A worker as processes: finding the app, logging, signals, and the entry points of a supervisor and a child."""
