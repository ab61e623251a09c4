"""Reading and restoring parts that were taken from an earlier version of the hot file."""
