"""`scipy.stats`. test_stats.py has the first derivatives of every method of every distribution."""

import numpy as np

from tests.scipy_rules.table import rows

INPUTS = {
    "x": np.array([0.3, 0.8]),
    "h": np.array([[1.4], [2.7]]),
    "g": np.array(1.9),
    "C": np.array([[2.0, 9.0], [0.5, 1.0]]),
}

ROWS = rows("""
    sp.stats.norm(g, scale=h).logpdf(x), sp.stats.norm.logsf(x, g, h), sp.stats.norm.ppf(x, g)
    sp.stats.t.logcdf(x - 0.75, h)
    sp.stats.weibull_min(h, scale=g).pdf(x), sp.stats.gumbel_r.logsf(x, g)
    sp.stats.halfnorm.logcdf(x, scale=g), sp.stats.halfcauchy.logpdf(x, scale=g)
    sp.stats.gamma.pdf(x, a=h, scale=g), sp.stats.beta(h, g).logsf(x)
    sp.stats.poisson(g).pmf([0, 2]), sp.stats.binom.logcdf([[1], [7]], 4, x)
    sp.stats.multivariate_normal(x, C).logpdf(h.T), sp.stats.multivariate_normal.pdf(x, g, g)
    sp.stats.dirichlet.pdf(x / 2, [g, 2, g * g]), sp.stats.dirichlet(x).logpdf([0.25, 0.75])
""")
