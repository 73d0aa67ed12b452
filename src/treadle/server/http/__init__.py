"""The HTTP API, and what serves the dashboard."""
