"""The most used of NumPy's functions, on real numbers."""

import numpy as np

from tests.numpy_dispatch.calls.inputs import lines

_ANYWHERE = """negative positive conjugate absolute fabs reciprocal square cbrt exp exp2 expm1 sin
    cos tan arctan sinh cosh tanh arcsinh sinc deg2rad radians rad2deg degrees real copy floor ceil
    trunc rint sign round around"""
_BELOW_ONE = "sqrt log log2 log10 log1p arcsin arccos arctanh"
_SPECIAL = "erf erfc erfcx erfinv erfcinv ndtr log_ndtr ndtri expit gammaln digamma"
_BINARY = """add subtract multiply divide floor_divide remainder fmod maximum minimum fmax fmin
    arctan2 hypot copysign logaddexp logaddexp2"""
_REDUCTIONS = "sum mean prod nansum nanmean max amax min amin ptp var std median average"

ELEMENTWISE = [
    *[f"np.{name}(a)" for name in _ANYWHERE.split()],
    *[f"np.{name}(p)" for name in _BELOW_ONE.split()],
    *[f"special.{name}(p)" for name in _SPECIAL.split()],
    *[
        call
        for name in _BINARY.split()
        for call in (f"np.{name}(a, u)", f"np.{name}(0.7, a)", f"np.{name}.outer(u, a)")
    ],
    *lines("""
    np.arccosh(p + 1); np.sinc(a / 25); np.sinc(u * 0); np.round(a, 1); np.sin(s)
    np.power(p, b); np.power(a, 2); np.power(2, a); np.power.outer(p, u)
    np.float_power(p, u); np.float_power.outer(p, u); np.divmod(a, u)
    np.add(a, plain); np.subtract(plain, a); np.maximum(plain, a); np.multiply(a, mask)
    np.add(a, [1, 2, 3]); np.divide([1, 2, 3], a); np.hypot(a, [[1], [2]]); np.add(u, [s, 1, s])
    np.fmax(a + gaps, b); np.fmin(a, b + gaps); np.logaddexp(a, -np.inf)
    np.clip(a, -1, 1); np.clip(a, None, 0); np.clip(a, u, None); np.clip(a, 1, -1)
    np.clip(plain, u, 1); np.clip(a, a_min=[0, -1, 1], a_max=1.5)
    np.nan_to_num(a + gaps, nan=3); np.nan_to_num(a + infinities, posinf=7, neginf=-8)
    plain + a; plain - a; plain * a; plain / a; plain // a; plain % a; abs(plain) ** a; plain @ c
    a % 0.7; 3 % a; a % b; a.clip(-1, 1); a.clip(max=0); a.round(1)
    np.sin(a, out=None); np.add(a, b, where=True)
    """),
]
if np.lib.NumpyVersion(np.__version__) >= "2.1.0":
    ELEMENTWISE.append("np.clip(a, None, None)")
if hasattr(np, "fix"):  # deprecated since NumPy 2.5
    ELEMENTWISE.append("np.fix(a)")

REDUCTIONS = [
    *[
        f"np.{name}({arguments})"
        for name in _REDUCTIONS.split()
        for arguments in ("a", "a, -1", "t, axis=(0, 2), keepdims=True")
    ],
    *[
        f"np.{name}.reduce({arguments})"
        for name in ("add", "multiply", "maximum", "minimum", "logaddexp")
        for arguments in ("a", "a, 1, keepdims=True", "a, axis=None")
    ],
    *lines("""
    np.sum(s); np.sum(a[:0], 0); np.sum(a, 0, None, None, True); np.sum(a=a, axis=0)
    np.sum(a, dtype=np.float64); np.mean(a, 0, np.float64); np.max(a, 0, None, True)
    np.var(a, 1, ddof=1); np.std(a, 1, None, None, 1); np.nansum(a + gaps); np.nanmean(a + gaps, 0)
    np.cumsum(a); np.cumsum(a, 1); np.cumprod(a); np.cumprod(a, axis=0)
    np.add.accumulate(a); np.multiply.accumulate(a, 1)
    np.trace(c); np.trace(t, 1, 1, 2); np.average(a, weights=p); np.average(a, 1, [1, 2, 4])
    np.average(plain, 0, p); np.average(t, (1, 0), p.T); np.median(line); np.median(u)
    np.quantile(line, 0.3); np.quantile(t, [0, 0.4, 1], 1); np.percentile(a, 75, 1, keepdims=True)
    np.cov(c); np.cov(u); np.cov(u, v, ddof=0); np.cov(c, rowvar=False, bias=True)
    np.corrcoef(c); np.corrcoef(u, v); np.corrcoef(c, rowvar=False)
    a.sum(); a.sum(0, keepdims=True); a.prod(1); a.mean(0); a.max(); a.max(1, keepdims=True)
    a.min(0); a.var(ddof=1); a.std(1, keepdims=True); a.cumsum(); a.cumprod(1); c.trace(1)
    """),
]

SHAPES = lines("""
    np.reshape(a, -1); np.reshape(t, (4, -1), order="F"); np.ravel(t); np.ravel(a, "F")
    np.astype(a, np.float64); np.full_like(a, s); np.full_like(a, v, shape=(4, 3))
    np.transpose(t); np.transpose(t, (1, 0, 2)); np.matrix_transpose(t); np.swapaxes(t, 0, -1)
    np.linalg.matrix_transpose(t); np.moveaxis(t, 0, -1); np.rollaxis(t, 2)
    np.squeeze(a[None, :, None]); np.squeeze(a[None, :1], 1); np.expand_dims(a, -1)
    np.expand_dims(a, (0, 3)); np.atleast_1d(s); np.atleast_2d(s, u, t); np.atleast_3d(s, u, a, t)
    np.broadcast_to(u, (2, 3)); np.broadcast_arrays(a, u, s); np.meshgrid(u, w)
    np.meshgrid(u, w, s, indexing="ij"); np.meshgrid(u, w, sparse=True); np.meshgrid(u)
    np.flip(t); np.flip(t, 1); np.flipud(a); np.fliplr(a); np.rot90(a); np.rot90(t, 2, (1, 2))
    np.rot90(t, -1, (2, 0)); np.rot90(a, 4); np.tile(a, 2); np.tile(u, [2, 1]); np.repeat(a, 2)
    np.repeat(a, [1, 0, 2], 1); np.pad(a, 1); np.pad(u, (1, 2), constant_values=5)
    np.pad(a, 1, "reflect"); np.pad(u, 2, mode="wrap"); np.roll(a, 1); np.roll(t, (1, -1), (1, 2))
    np.concatenate([a, b]); np.concatenate((a, plain), 1); np.concatenate([a, u], axis=None)
    np.concatenate(([0], u, [s])); np.concatenate(t); np.concatenate([u, v], dtype=np.float64)
    np.append(a, 1); np.append(a, [u], 0); np.stack([u, v]); np.stack([a, plain], -1)
    np.stack([s, 2]); np.vstack([a, u]); np.vstack([s, s]); np.hstack([s, u, 1]); np.hstack([a, b])
    np.dstack([u, v]); np.dstack([a, t]); np.column_stack([u, c])
    np.split(line, 3); np.split(c, [1, 3], 1); np.split(line, [4, 2, -1, 9]); np.split(line, [])
    np.array_split(line, 4); np.array_split(u, 5); np.hsplit(c, 2); np.hsplit(line, 2)
    np.vsplit(a, 2); np.dsplit(t, [1])
    np.where(a > 0, a, b); np.where(mask, a, 0); np.where(mask, 1.5, a); np.where([1, 0, 2], a, u)
    np.where(a, b, plain); np.select([a > 1, a > 0], [a, u], -1); np.select([mask], [u])
    np.take(a, 4); np.take(a, [[0, 5], [5, -1]]); np.take(t, picks, 1); np.take(u, [])
    np.take(u, mask); np.take_along_axis(a, picks, 1); np.delete(a, 1); np.delete(c, [0, 2], 1)
    np.delete(line, slice(1, 3)); np.diagonal(t, 1, 1, 2); np.diag(c, 1); np.diag(u)
    np.diag(u, 1); np.diag(u, -2); np.tril(c); np.triu(t, 1); np.sort(a); np.sort(t, 1)
    np.sort(a, None, kind="stable")
    t.ravel(); t.flatten("F"); a[None].squeeze(); t.swapaxes(0, 2); t.mT; a.repeat(2, 0); a.copy()
    a.take([2, 0], 1); c.diagonal(1)
""")
if hasattr(np, "unstack"):
    SHAPES += ["np.unstack(a, axis=1)", "np.clip(a, min=0)"]

CALCULUS = lines("""
    np.diff(line); np.diff(t, 2, 1); np.diff(a, 0); np.diff(a, prepend=0, append=b)
    np.gradient(line); np.gradient(c, 0.5); np.gradient(c, 2, knots, edge_order=2)
    np.gradient(t, s, axis=1); np.gradient(w, knots); np.gradient(u[:2])
    np.trapezoid(a); np.trapezoid(c, knots); np.trapezoid(c, u, axis=0); np.trapezoid(a, dx=s)
    np.trapezoid(a, b, axis=0); np.linspace(s, 3, 4); np.linspace(u, a, 3, False, axis=-1)
    np.interp(line, knots, w); np.interp(a, [-1, 0, 0, 1], w, s, 5); np.interp(0.1, knots, w)
    np.interp(u, [0], [s]); np.polyval(w, a); np.polyval([1, 0, 2], s); np.polyval(u, 2)
    np.convolve(line, u); np.convolve(line, w, "same"); np.convolve(u, line, "same")
    np.convolve(w, line, "valid"); np.convolve(line, [1, -1]); np.correlate(line, u)
    np.correlate(line, w, "same"); np.correlate(w, line, "same"); np.correlate(u, line, "full")
""")

ALGEBRA = lines("""
    np.matmul(a, c); np.matmul(u, t); np.matmul([1, 2], a); np.linalg.matmul(a, u); np.dot(u, v)
    np.dot(a, c); np.dot(t, w); np.dot(a, t); np.dot(u, t); np.dot(2, a); np.dot(plain, u); a.dot(c)
    np.vdot(a, b); np.inner(t, c); np.inner(s, u); np.outer(a, w); np.vecdot(a, u)
    np.linalg.vecdot(a, b, axis=0); np.tensordot(t, c); np.tensordot(a, t, ([0, 1], [0, 1]))
    np.linalg.multi_dot([u, M, c, w]); np.linalg.multi_dot([a, M, c]); np.kron(a, c); np.kron(u, a)
    np.cross(u, v); np.cross(a, [0, 0, 1]); np.cross(c, u, axis=0); np.cross(c, u, axisa=0)
    np.einsum("ij,jk", a, c); np.einsum("ii", M); np.einsum(a, [0, 1], u, [1], [0])
    np.einsum("ij,ij->i", plain, a, optimize=True); np.einsum("...j,...j->...", a, u)
    np.einsum("ij,ij->j", a, b[:1]); np.einsum("i...k,...k", t, c[:1])
    np.einsum("i,i", u, [1, 2, 3])
    np.linalg.inv(M); np.linalg.inv(Ms); np.linalg.det(M); np.linalg.det(Ms[None])
    np.linalg.cholesky(M @ M.T); np.linalg.cholesky(Ms @ Ms.mT, upper=True)
    np.linalg.matrix_power(M, 5); np.linalg.matrix_power(Ms, -2); np.linalg.matrix_power(Ms, 0)
    np.linalg.solve(M, u); np.linalg.solve(Ms, c); np.linalg.solve(M, [1, 2, 3])
    np.linalg.solve([[2, 1], [0, 3]], a); np.linalg.slogdet(Ms); np.linalg.norm(a)
    np.linalg.norm(a, 1, 1, True); np.linalg.norm(c, "nuc"); np.linalg.norm(u, ord=np.inf)
    np.linalg.eigh(M + M.T).eigenvectors ** 2; np.linalg.eigh(M + M.T, "U")[0]
    np.linalg.eigvalsh(Ms + Ms.mT); np.linalg.svd(c, full_matrices=False).Vh ** 2
    np.linalg.svd(c, compute_uv=False); np.linalg.svdvals(t); np.linalg.qr(c.T).Q ** 2
    np.linalg.qr(c, "r") ** 2
""")

DIFFERENTIABLE = ELEMENTWISE + REDUCTIONS + SHAPES + CALCULUS + ALGEBRA

WITHOUT_GRADIENT = lines("""
    np.shape(a); np.ndim(a); np.size(a, 1); np.iscomplexobj(a); np.isrealobj(a)
    np.result_type(a, 1.0).itemsize; np.shares_memory(a, a.T); np.may_share_memory(a, b)
    np.zeros_like(a); np.ones_like(a, int); np.empty_like(a).shape; np.full_like(a, 2)
    np.isnan(a + gaps); np.isinf(a + infinities); np.isfinite(a + gaps); np.signbit(a)
    np.isposinf(a + infinities); np.isneginf(a + infinities)
    np.less(a, u); np.less_equal(0, a); np.greater(a, [0, 1, -1]); np.greater_equal(a, plain)
    np.equal(a, a); np.not_equal(a, b); plain < a; plain <= a; plain > a; plain >= a; plain == a
    plain != a; np.logical_and(a, mask); np.logical_or(mask, a); np.logical_xor(a, mask)
    np.logical_not(a); np.any(a); np.all(a, axis=0); np.isclose(a, b, atol=1); np.allclose(a, a)
    np.array_equal(plain, a); np.array_equiv(a, a[None]); np.isin(a, a[0])
    np.argmax(a); np.argmin(a, 1); np.nanargmax(a + gaps); np.nanargmin(a + gaps); np.argsort(a)
    np.argpartition(u, 1); np.nonzero(a); np.flatnonzero(a); np.argwhere(a); np.count_nonzero(a)
    np.searchsorted(knots, a); np.digitize(a, knots); np.linalg.matrix_rank(c); np.where(a)
    np.where(a, 1, 2); np.diag_indices_from(M); np.tril_indices_from(M); np.triu_indices_from(M, 1)
    a.argmax(); a.argmin(1, keepdims=True); a.argsort(0); a.nonzero(); a.any(0); a.all(); int(s)
""")
