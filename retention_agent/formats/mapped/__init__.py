"""Reading and restoring parts that were cut from an earlier version of the hot file."""
