"""What compiled CPU kernels are made of. Importing any module here imports Numba."""
