from tests.scipy_rules.table import rows

ROWS = [
    *rows("""
        sp.integrate.trapezoid(a, u); sp.integrate.trapezoid(a, dx=s, axis=0)
        sp.integrate.cumulative_trapezoid(a, u, initial=0)
        sp.integrate.cumulative_trapezoid(c, dx=0.3, axis=0)
        sp.integrate.simpson(c, x=knots); sp.integrate.simpson(c, dx=s, axis=0)
        sp.integrate.simpson(a, x=b, axis=0)
    """),
    *rows(
        """
        sp.integrate.solve_ivp(lambda t, y: s * y, (0, 0.1), u, t_eval=[0.1], rtol=1e-6).y
        sp.integrate.odeint(lambda y, t, k: -k * y, 1.0, [0, 0.1], (s,))
        sp.integrate.quad(lambda z: np.sin(s * z), 0, u[0])[0]
        """,
        accuracy=1e-7,
        replays=False,
        maps=False,
    ),
]
