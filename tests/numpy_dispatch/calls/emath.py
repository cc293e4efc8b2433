"""`numpy.emath`, inside the real domain and outside."""

from tests.numpy_dispatch.calls.inputs import lines

DIFFERENTIABLE = lines("""
    np.emath.sqrt(u); np.emath.log(p); np.emath.log2(u); np.emath.log10(u + 1j); np.emath.logn(3, u)
    np.emath.arcsin(9 * w); np.emath.arccos(9 * w); np.emath.arctanh(9 * w); np.emath.power(u, v)
""")
