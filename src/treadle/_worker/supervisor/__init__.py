"""What runs in the supervisor. `supervisor.py` puts the parts together, and gives the path of a job through them."""
