"""Delimited text and JSON Lines, plain or compressed."""
