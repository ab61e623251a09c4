"""A policy's source: its files are listed, and replaced or deleted without losing an owner's write."""
