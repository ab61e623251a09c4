"""Encodes tables as matrices, and holds the shared neighbour search and gradient-boosted model."""
