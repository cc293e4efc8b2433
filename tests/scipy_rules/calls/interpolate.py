"""`scipy.interpolate`. In a call, `I` is short for `sp.interpolate`."""

import numpy as np

from tests.scipy_rules.table import rows

INPUTS = {"at": np.array([-1.9, 0.25, 0.9]), "rising": np.array([0.2, 0.9, 1.1, 0.7])}

ROWS = rows(
    """
    I.CubicSpline(knots, c, 1, ("not-a-knot", (2, u)))(at, 1)
    I.PchipInterpolator(knots, rising).integrate(at[0], at[2])
    I.CubicHermiteSpline(knots, w, rising).antiderivative()(at)
    I.interp1d(knots[::-1], c, bounds_error=False, fill_value=(s, 1))(at)
    I.make_interp_spline(knots, w, 2)(at)
    I.RegularGridInterpolator((at, knots), c, bounds_error=False, fill_value=None)((s, u))
    """.replace("I.", "sp.interpolate.")
)
