"""Parquet, rewritten from its stored values under its own footer."""
