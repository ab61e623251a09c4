"""A folder on a mounted filesystem."""
