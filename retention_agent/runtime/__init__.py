"""Workers, threads, resource budgets, numba and progress reporting."""
