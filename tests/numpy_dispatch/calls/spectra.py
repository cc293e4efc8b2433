"""Eigenvalues, singular values and norms. Vectors appear only where their phases cancel."""

from tests.numpy_dispatch.calls.inputs import lines

DIFFERENTIABLE = lines("""
    np.linalg.eigvalsh(M); np.linalg.eigvalsh(Ms, "U"); np.linalg.eigh(M, "U").eigenvectors ** 2
    np.linalg.svd(M, hermitian=True, compute_uv=False); np.linalg.svd(M, hermitian=True).Vh ** 2
    np.linalg.eigvalsh(M + 1j * M.T); abs(np.linalg.eigh(Ms + 1j * M, "U").eigenvectors)
    np.linalg.svdvals(a + 1j * b); abs(np.linalg.svd(a + 1j * b).Vh[:2])
    np.imag((r := np.linalg.svd((a + 1j * b).T, full_matrices=False)).U * r.S**2 @ r.Vh)
    np.imag((r := np.linalg.svd(M + 1j * M.T, hermitian=True)).U * r.S**2 @ r.Vh)
    np.linalg.norm(a + 1j * b); np.linalg.norm(a + 1j * b, axis=0, keepdims=True)
    np.linalg.norm(u + 1j * v, 3); np.linalg.norm(u + 1j * v, -np.inf)
    np.linalg.norm(a + 1j * b, "nuc"); np.linalg.norm(a + 1j * b, 1)
    np.linalg.vector_norm(t); np.linalg.vector_norm(t, axis=(2, 0), keepdims=True, ord=3)
    np.linalg.vector_norm(s, ord=1); np.linalg.matrix_norm(t)
    np.linalg.matrix_norm(t, keepdims=True, ord=-2); np.linalg.cond(c); np.linalg.cond(Ms, -2)
    np.linalg.cond(Ms, 1); np.linalg.cond(M, "fro"); np.linalg.cond(a + 1j * b)
    np.var(a + 1j * b, axis=1, keepdims=True); np.std(a + 1j * b, ddof=1)
""")
