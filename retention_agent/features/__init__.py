"""Tables as matrices, and the shared neighbour search."""
