"""Forget the data that teaches a model nothing."""
