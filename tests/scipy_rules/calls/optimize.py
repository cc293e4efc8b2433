from tests.scipy_rules.table import rows

ROWS = rows(
    """
    sp.optimize.brentq(lambda z: z**3 + z - s, -3, 3)
    sp.optimize.brenth(lambda z, k: z**3 + z - k, s - 5, s + 5, (s,))
    sp.optimize.bisect(lambda z: np.sinh(z) - s, -3, 3, full_output=True)[1].root
    sp.optimize.ridder(lambda z: np.sinh(z) - s, -3, 3)
    sp.optimize.toms748(lambda z: np.sinh(z) - s, -3, 3)
    sp.optimize.newton(lambda z: np.sinh(z) - s, 0.0, np.cosh)
    sp.optimize.newton(lambda z: np.sinh(z) - u, np.zeros(3))
    sp.optimize.root_scalar(lambda z: (np.sinh(z) - s, np.cosh(z)), x0=0.0, fprime=True).root
    sp.optimize.fixed_point(lambda z: np.cos(z) / 2 + u, np.zeros(3))
    sp.optimize.root(lambda z: M @ z + z**3 / 9 - u, np.zeros(3), tol=1e-12).x
    sp.optimize.root(lambda z, k: [z[0] + z[1] ** 3, z[1] - k], [1, 1], s, "lm").x
    sp.optimize.fsolve(lambda z: np.sinh(z) - u, v)
    """,
    accuracy=1e-9,
    replays=False,
    maps=False,
)
