"""Reads a sample of the source and turns it into the guard's input."""
