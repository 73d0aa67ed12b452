"""Records, settings, options, values and the rules of a job's life. Nothing here talks to a store."""
