"""The CPU runtime: when Numba is used, its threads, and plans of native launches."""
