"""The CPU runtime: when Numba is used, its threads, and the plan of a matrix product."""
