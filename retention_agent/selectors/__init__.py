"""Methods that score rows or columns for forgetting: one module or package for each."""
