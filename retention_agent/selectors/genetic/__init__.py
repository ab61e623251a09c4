"""The genetic algorithm behind the `evolutionary` selector."""
