"""Products, factorizations and norms of dense and sparse matrices."""
