"""Calls on complex numbers. The inputs are real, so each call builds its own."""

from tests.numpy_dispatch.calls.inputs import lines

_ELEMENTARY = """exp expm1 exp2 log log1p log2 log10 sqrt square reciprocal sin cos tan sinh cosh
    tanh arcsin arccos arctan arcsinh arccosh arctanh sinc sign absolute angle conj real imag"""

DIFFERENTIABLE = [f"np.{name}(u + 1j * v)" for name in _ELEMENTARY.split()] + lines("""
    1j * a; (2 - 1j) / (u + 1j * v); (u + 1j * v) * u - s; a * (plain + 2j); np.imag(u) + u
    (u + 1j * v) ** 2; (u + 1j * v) ** -0.5; (u + 1j) ** (1j * v - 1); (-2) ** (u + 1j * v)
    u ** (0.5 + 1j); 1j ** u; np.float_power(u * 1j, v); np.sinc((u + 1j * v) / 40)
    np.angle(u); np.angle(u + 1j * v, deg=True); np.round(u + 1j * v, 1) * u
    (u + 1j * v).conjugate().imag; (u * (2 + 1j)).conj().real; abs(s + 2j)
    np.nan_to_num(a * (1 + 2j) + gaps); (a + 2j).sum(0); np.prod(u + 1j * v)
    np.cumprod(u + 1j * v); np.cumsum(u + 1j * v); np.var(a + 1j * u, 1, ddof=1)
    np.std(a + 1j * u, 1, keepdims=True)
    np.average(u + 1j, weights=v + 2j); np.cov(a + 1j * u); np.corrcoef(a + 1j * u * u)
    (a + 1j * u) @ c; np.vdot(u + 1j * v, v + 2j); np.vecdot(a + 1j * u, u - 1j)
    np.einsum("ij,j", a + 1j, u + 1j * v); np.convolve(w + 1j, u * (1 + 2j))
    np.correlate(w + 1j, u * (1 + 2j), "same"); np.correlate(u + 1j, w * (1 + 2j), "full")
    np.where(mask, u, 1j * v); np.concatenate([u, 1j * w, [2j]]); (u + 1j * v)[picks]
    np.take_along_axis(a + 1j * u, picks, 1); np.pad(u + 1j, 1, constant_values=0.1 + 2j)
    np.pad(u + 1j * v, 2, "reflect"); np.meshgrid(u * 1j, [1.0, 2.0]); np.polyval([s, 1j, 2], u)
    np.interp(u, knots, w * (1 + 1j), left=2j); np.interp(u, [-1, 1], [1j, 2])
    np.linspace(s, 2j, 3)
""")
WITHOUT_GRADIENT = lines("np.iscomplex(a + 1j * mask); np.isreal(a + 1j * mask)")
