"""Balanced sampling: a fair sample whose sums match those of the whole table."""
