"""Products with a sparse matrix, on NumPy, Numba or CuPy."""

from chainer_lite.kernels.sparse.products import entry_dots, sparse_product

__all__ = ["entry_dots", "sparse_product"]
