"""The DuckDB index of a source. It can always be rebuilt."""
