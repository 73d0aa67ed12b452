"""Users' arguments and results as JSON. A value comes back equal, or it is refused."""
