"""Parquet, delimited text and JSON Lines: read, split, rebuild."""
