"""Calls on complex numbers. The inputs are real, so each call builds its own."""

from tests.numpy_dispatch.calls.inputs import lines

DIFFERENTIABLE = lines("""
    1j * a; (2 - 1j) / (a + 1j * b); (a + 1j * b) * u - s; a * (plain + 2j); (a + 1j * b) ** 2
    np.real(a + 1j * b); np.imag((a + 1j) * b); np.conj(a + 1j * b); np.real(a); np.imag(a) + a
    np.exp(a + 1j * b); abs(a + 1j * b); np.angle(a + 1j * b); np.angle(u + 1j * v, deg=True)
    (a + 1j * b) @ c; (a + 1j * b).sum(0); np.where(mask, u, 1j * v); np.concatenate([u, 1j * w])
    (u + 1j * v)[picks]
""")
WITHOUT_GRADIENT = lines("np.iscomplex(a + 1j * mask); np.isreal(a + 1j * mask)")
