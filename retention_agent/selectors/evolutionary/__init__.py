"""The `evolutionary` selector and its genetic algorithm."""
