"""The long-running service: schedule, watch, metrics."""
