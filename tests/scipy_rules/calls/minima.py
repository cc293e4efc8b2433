"""The minimizers. test_minima.py has their bounds and refusals."""

from tests.scipy_rules.table import Row, rows

ROWS = [
    Row("sp.optimize.nnls(c.T, 2 * c[0] - c[1] + c[2] + w / 9)"),
    *rows(
        """
        sp.optimize.minimize_scalar(lambda z: np.cosh(z) - z * s).x
        sp.optimize.minimize(lambda z, k: np.sum(np.cosh(z) - k * z), np.zeros(3), (u,)).fun
        """,
        accuracy=1e-7,
        replays=False,
        maps=False,
    ),
]
