"""Applies the guard's decision to the rows of every file, sampled or not."""
