"""What the dashboards and the metrics show."""
