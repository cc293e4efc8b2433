"""`scipy.linalg`, and those calls of `numpy.linalg` that are complex or need the CPU."""

import re

import numpy as np
import scipy

from tests.scipy_rules.table import rows

_random = np.random.default_rng(1)

# No matrix is symmetric, so a derivative by the wrong triangle shows.
INPUTS = {
    "P": _random.uniform(-1, 1, (3, 3)) + np.diag([3, 4, 5.5]),
    "Ps": _random.uniform(-1, 1, (2, 3, 3)) + np.diag([3, 4, 5.5]),
    "R": np.array([[1, -2, 0.3], [1.5, 0.8, 0.2], [0.1, 0.6, 2.5]]),  # it has a complex pair
    "bands": _random.uniform(-1, 1, (4, 6)) + np.array([[0], [5], [0], [0]]),
}
CONSTANTS = {"twist": 1 + 1j * _random.uniform(-0.3, 0.3, (3, 3))}

_CALLS = """
    solve(M, u); solve(Ms, c, transposed=True); solve(P * twist, c, assume_a="pos")
    solve(Ps, u, lower=True, assume_a="pos"); solve(P * twist, u, assume_a="sym")
    solve(P * twist, u, True, assume_a="her"); inv(M * twist); det(Ms * twist)
    solve_triangular(M * twist, u, "C", True); solve_triangular(Ms, c, 1, unit_diagonal=True)
    cholesky(Ps * twist); cholesky(P, lower=True); cho_solve(sp.linalg.cho_factor(P * twist), c)
    cho_solve((M * twist, True), u); cho_factor(P, True)[0]; lu_factor(R * twist)
    lu_solve(sp.linalg.lu_factor(R[::-1]), u); lu_solve(sp.linalg.lu_factor(R * twist), c, 2)
    qr(c * twist[:, :1]); qr(c.T * twist[0], mode="economic"); qr(a.T, mode="r")
    solve_banded((2, 1), bands * twist[0, 0], line); solveh_banded(bands[:2], line)
    solveh_banded(bands[1:] * twist[:, :1], line[:, None] * v, lower=True)
    solve_sylvester(R, a[:, :2], c[:, :2]); solve_sylvester(M * twist, P, R)
    solve_continuous_lyapunov(R, M); solve_discrete_lyapunov(R * twist / 5, M)
    solve_discrete_lyapunov(R * twist / 5, M, "bilinear")
    expm(Ms / 3); expm(R * twist / 2)
    sqrtm(R); sqrtm(P * twist); logm(P * twist.real); logm(R * twist)
    block_diag(a, s, [[1.5], [2]], u); toeplitz(u * twist[0]); toeplitz(u, w); hankel(u)
    hankel(w, u); circulant(w); norm(a); svd(a, False); svdvals(c)
    eigh(M)[1] ** 2; eigh(M, P, lower=False); eigh(M, P, type=3, subset_by_index=[1, 2])[1] ** 2
    eigvalsh(M * twist, P * twist, type=2); pinv(c * twist[:, :1], return_rank=True)
"""
_BY_FULL_NAME = """
    sp.linalg.eig(P); sp.linalg.eigvals(R); sp.linalg.lstsq(c.T, w)
    sp.linalg.eigh_tridiagonal(w, u)[1] ** 2; sp.linalg.eigvalsh_tridiagonal(w, u, "i", [1, 2])
    np.linalg.eig(R); np.linalg.eig(Ps * twist); np.linalg.eigvals(Ms)
    np.linalg.lstsq(c.T * twist[0], t[0].T); np.linalg.lstsq(c, u)
    np.linalg.lstsq(np.outer(w, u), line[:4], 1e-3)[:3]
    np.linalg.slogdet(Ms * twist); np.linalg.matrix_power(M * twist, -2)
    np.linalg.solve(Ms * twist, u); np.linalg.cholesky(Ps * twist, upper=True)
"""

ROWS = [row._replace(call=f"sp.linalg.{row.call}") for row in rows(_CALLS)]
if np.lib.NumpyVersion(scipy.__version__) < "1.16.0":  # it takes no stacks, and widens a root
    ROWS = [
        row
        for row in ROWS
        if not re.search(r"(solve|triangular|cholesky)\([MP]s|sqrtm\(P", row.call)
    ]
ROWS += rows(_BY_FULL_NAME)
