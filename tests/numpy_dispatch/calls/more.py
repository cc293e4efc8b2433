"""NumPy's less common functions and arguments."""

import numpy as np

from tests.numpy_dispatch.calls.inputs import lines

DIFFERENTIABLE = lines("""
    np.block([[a, b], [u, v]]); np.block([u, 1, s]); np.insert(u, 1, s); np.insert(a, [0, 2], u, 0)
    np.resize(u, (2, 4)); np.diagflat(u, 1); np.compress(mask, a, 1); np.extract(mask, u)
    np.choose([2, 0, 1], [u, v, 3]); np.choose([3, -1, 0], a, mode="wrap"); np.partition(line, 2)
    np.unique(np.tile(u, 2)); np.union1d(u, v); np.take(u, [-2, 7], mode="clip")
    np.take(a, [-4, 7], 1, mode="wrap"); np.pad(a, 1, constant_values=(a[0, 1], 2))
    np.vander(u); np.vander(u, 4, True); np.polyadd(u, w); np.polysub(w, u); np.polymul(u, w)
    np.polyder(w, 2); np.polyint(u, 2, u[0]); np.polyint(u); np.poly(u)
    np.polyfit(knots, c.T, 2)
    np.polyfit(knots, w, 1, w=[1, 2, 3, 1], cov=True)
    np.bincount([2, 0, 2], u, 4); np.histogram([0, 1, 3, 4], 2, (0, 3), weights=w)[0]
    np.histogram(line, 2)[1]; np.unwrap(line, period=2)
    np.heaviside(np.floor(p + 0.5) - 1, v); np.modf(u)
    np.ediff1d(a, s, [1, 2]); np.linspace(s, u, 4, retstep=True); np.logspace(s, 1, 3)
    np.logspace(0, s, 2, False, p); np.geomspace(-p, -3, 3, axis=1)
    np.interp(u, knots, w, period=2); np.real_if_close(u)
    np.nanmax(a + gaps, 0); np.nanmin(a + gaps); np.nanprod(a + gaps, 1); np.nanstd(a + gaps, 1)
    np.nanvar(a + gaps, ddof=1); np.nanmedian(a + gaps, 1); np.nanquantile(a + gaps, [0.2, 1], 1)
    np.nancumsum(a + gaps, 1); np.nancumprod(a + gaps); np.quantile(line, 0.3, method="lower")
    np.percentile(a, [30, 60], 1, method="hazen"); np.sum(a, 1, where=mask, initial=2)
    np.prod(a, where=mask); np.max(a, 0, where=mask, initial=-1); np.min(a[:0], 0, initial=1) * s
    np.mean(a, 1, where=mask); np.std(a, where=mask, correction=1); np.add.reduce(u, initial=1)
    np.maximum.accumulate(line); np.minimum.accumulate(a, 1); np.logaddexp.accumulate(line)
    np.add.reduceat(c, [0, 2, 1], 1); np.average(a, 1, u, True); np.average(a, 0, returned=True)
    np.cov(a, fweights=[1, 2, 3], aweights=p[0]); np.cov(a, fweights=[1, 2, 3])
    np.linalg.outer(u, w); np.linalg.cross(a, u); np.linalg.trace(t, offset=1)
    np.fmax.reduce(a + gaps); np.linalg.tensordot(a, c, axes=1); np.linalg.diagonal(t)
""")
if hasattr(np, "cumulative_sum"):
    DIFFERENTIABLE += [
        "np.cumulative_sum(a, axis=1, include_initial=True)",
        "np.cumulative_prod(u)",
    ]
if hasattr(np, "matvec"):
    DIFFERENTIABLE += ["np.matvec(Ms, a)", "np.vecmat(u, t)"]

DIFFERENTIABLE += lines("""
    np.nanpercentile(a + gaps, 30); np.fmin.reduce(a + gaps); np.fmax.accumulate(a + gaps, 1)
    np.fmin.accumulate(a + gaps, 1); np.logaddexp2.accumulate(u); np.heaviside.outer(u, v)
    np.i0(a); np.roots(np.add(p[0], [1, 9, 2]))
""")
WITHOUT_GRADIENT = lines("""
    np.lexsort((u, v)); np.spacing(a) > 0; np.can_cast(a, complex); np.common_type(a)(1).itemsize
""")
