"""Factors, pseudoinverses and least squares. `eig` is in SciPy's table, as it needs the CPU."""

from tests.numpy_dispatch.calls.inputs import lines

DIFFERENTIABLE = lines("""
    np.linalg.cholesky(M + np.diag(u + 6))
    np.linalg.pinv(a); np.linalg.pinv(t.mT, rtol=None); np.linalg.pinv(M, hermitian=True)
    np.linalg.pinv(np.outer(u, w), 1e-5); np.linalg.tensorinv(M[None], 2)
    np.linalg.tensorsolve(M[:, None], u); np.linalg.tensorsolve(M[None], u, axes=(0, 1))
""")
