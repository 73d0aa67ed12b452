"""The line protocol: one line of text in, one line of JSON out."""

DEFAULT_PORT = 9090
